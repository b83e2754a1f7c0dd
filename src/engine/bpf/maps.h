// Owns the BPF maps behind a run's tables and rings, and gives sonde access to their contents.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "base/fd.h"
#include "engine/bpf/codegen/codegen.h"

struct ring_buffer;

namespace sonde::bpf {

// If the kernel denies permission, the error names the missing capability.
Result<Fd> create_map(bpf_map_type type, const std::string& name, size_t key_size, size_t value_size,
                      size_t capacity, uint32_t flags = 0);
Error explain_bpf_failure(int code, std::string_view what);

size_t possible_cpus();

using Words = std::span<const int64_t>;

class Maps {
 public:
  // Numbers the table, and makes its map.
  Result<ir::Table> add(ir::Table table);
  // Sets the cgroup that Input::in_cgroup checks.
  Result<void> set_cgroup(const Fd& folder);
  // Lets the handlers that hold locks turn preemption off while they run.
  void set_preemption_switch(PreemptionSwitch functions) { preemption_ = functions; }
  // Makes the ring that Op::emit writes to, and read_events() reads.
  Result<void> open_events(size_t bytes);
  // Makes the ring that Op::send writes to, and returns its descriptor.
  Result<int> open_records(size_t bytes);
  // Makes Op::send write to perf events instead of a ring. `events` maps each CPU to a descriptor.
  Result<void> send_to_perf_events(const std::map<int, int>& events);

  Linkage linkage(Hook hook) const;

  // For a per-CPU table, `words` holds every CPU's copy of the row, one after another.
  Result<void> for_each_row(const ir::Table& table,
                            const std::function<void(Words key, Words words)>& visit) const;
  Result<std::vector<int64_t>> read_row(const ir::Table& table, uint32_t index) const;
  bool find_row(const ir::Table& table, std::span<const uint64_t> key, std::span<uint64_t> words) const;
  bool has_rows(const ir::Table& table) const;
  // Returns false if a hash table is full.
  bool set_row(const ir::Table& table, std::span<const uint64_t> key, std::span<const uint64_t> words) const;
  void erase_row(const ir::Table& table, std::span<const uint64_t> key) const;
  // The only row of a one-row array, mapped into sonde. Both sonde and the handlers may change it.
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
  Fd inner_;  // With outer_, a map of maps for wait_for_handlers().
  Fd outer_;
  std::unique_ptr<std::function<void(Words)>> callback_;
  std::shared_ptr<ring_buffer> reader_;
};

}  // namespace sonde::bpf
