// The kernel's side of a run's tables and events.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "base/fd.h"
#include "engine/bpf/codegen/codegen.h"

struct ring_buffer;

namespace sonde::bpf {

// A refusal names the missing right.
Result<Fd> create_map(bpf_map_type type, const std::string& name, size_t key_size, size_t value_size,
                      size_t capacity, uint32_t flags = 0);
Error explain_bpf_failure(int code, std::string_view what);

size_t possible_cpus();

using Words = std::span<const int64_t>;

class Maps {
 public:
  // Numbers the table, and makes its map.
  Result<ir::Table> add(ir::Table table);
  // What Input::in_cgroup asks about.
  Result<void> set_cgroup(const Fd& folder);
  // For the handlers that hold locks.
  void set_preemption_switch(PreemptionSwitch functions) { preemption_ = functions; }
  Result<void> open_events(size_t bytes);
  // Makes the ring that drafts are sent to, and yields its descriptor.
  Result<int> open_records(size_t bytes);
  // Has drafts sent as samples of these perf events instead, which are descriptors by CPU.
  Result<void> send_to_perf_events(const std::map<int, int>& events);

  Linkage linkage(Hook hook) const;

  // Of a table with a copy for each CPU, `words` holds them one after another.
  Result<void> for_each_row(const ir::Table& table,
                            const std::function<void(Words key, Words words)>& visit) const;
  Result<std::vector<int64_t>> read_row(const ir::Table& table, uint32_t index) const;
  bool find_row(const ir::Table& table, std::span<const uint64_t> key, std::span<uint64_t> words) const;
  bool has_rows(const ir::Table& table) const;
  // False for a hash table that is full, which stays as it is.
  bool set_row(const ir::Table& table, std::span<const uint64_t> key, std::span<const uint64_t> words) const;
  void erase_row(const ir::Table& table, std::span<const uint64_t> key) const;
  // The words of an array with one row, which change as handlers run and may be changed.
  std::span<int64_t> shared_row(const ir::Table& table) const { return mapped_.at(table.number).words; }

  // Returns once every handler that had begun has ended, which takes milliseconds.
  Result<void> wait_for_handlers();

  // Readable while there are events.
  int events_descriptor() const { return events_.get(); }
  void read_events(const std::function<void(Words)>& take);

 private:
  struct Mapped {
    std::shared_ptr<void> mapping;
    std::span<int64_t> words;
  };

  std::vector<ir::Table> tables_;
  std::vector<Fd> maps_;
  std::map<uint32_t, Mapped> mapped_;
  std::optional<PreemptionSwitch> preemption_;
  Fd cgroup_;
  Fd events_;
  Fd records_;
  bool records_are_samples_ = false;
  Fd inner_;
  Fd outer_;
  std::unique_ptr<std::function<void(Words)>> taker_;
  std::shared_ptr<ring_buffer> reader_;
};

}  // namespace sonde::bpf
