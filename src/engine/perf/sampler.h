// Perf events that write records to a ring on each CPU, and those records in time order.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <memory>

#include "kernel/perf/perf_event.h"
#include "kernel/perf/perf_records.h"

namespace sonde::perf {

struct SampledCounter {
  std::string name;
  perf_event_attr attributes;
  std::string filter;
  std::vector<int> cpus;  // Where its PMU is, if not everywhere.
  bool may_leave_out_kernel = false;
  std::vector<uint64_t> ids;  // The ids of the counter's open events, in rising order.
  int handler = -1;           // A BPF program that runs before each sample.
};

struct SamplerScope {
  std::vector<pid_t> threads;  // If there are none, all that runs on the CPUs.
  std::vector<int> cpus;
  int cgroup = -1;
  bool inherits = true;
  bool starts_at_exec = false;
  size_t ring_pages = 0;      // A power of two. Fewer are taken if locked memory is short.
  bool follows_tasks = true;  // Tasks' names, forks and code are recorded too.
};

class Sampler {
 public:
  // Every record carries these fields. Its time is by the monotonic clock.
  static constexpr uint64_t kStamp =
      PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU;

  // This updates each counter's attributes, name and ids to match the events that were opened.
  static Result<std::unique_ptr<Sampler>> open(std::span<SampledCounter> counters, const SamplerScope& scope);

  // Follows one more thread from now on. `counters` are those that were opened, and gain its events' ids.
  Result<void> add_thread(std::span<SampledCounter> counters, pid_t thread);

  // Has a BPF program run before each of the counter's samples. A tracepoint's runs for every task.
  Result<void> run_at_each_sample(SampledCounter& counter, int handler);
  // Opens an event of each whole CPU, which writes to that CPU's ring. It yields their descriptors by CPU.
  Result<std::map<int, int>> open_on_each_ring(SampledCounter& counter);

  // How many records a full ring has had no room for. The ring itself tells of a loss only with the next
  // record that fits, and so never of the last.
  uint64_t lost_by(const SampledCounter& counter) const;
  uint64_t lost_task_records() const { return lost_by(tasks_); }

  enum class Which { tasks, all };
  void set_enabled(bool enabled, Which which) const;
  void set_enabled(bool enabled, const SampledCounter& counter) const;
  // The descriptor is readable when a ring is filling, until clear_wakeups() is called.
  int descriptor() const { return wakeups_.get(); }
  void clear_wakeups() const;
  size_t ring_bytes() const { return ring_bytes_; }

  // Takes each whole record that is no later than `limit`, which must not be in the future, unless all
  // records are wanted.
  void drain(uint64_t limit, const std::function<void(Bytes)>& take);

 private:
  struct Ring {
    int cpu;
    int owner;
    std::shared_ptr<perf_event_mmap_page> page;
    uint64_t read = 0;
    Bytes next;  // The next record, or empty if none has been seen yet.
    uint64_t time = 0;
    std::vector<uint8_t> unwrapped;
  };

  struct Event {
    Fd file;
    size_t ring;
    uint64_t id;

    bool is_of(const SampledCounter& counter) const { return std::ranges::binary_search(counter.ids, id); }
  };

  Result<void> open_ring_owners(SampledCounter& counter, SamplerScope scope, size_t ring_pages);
  Result<void> open_everywhere(SampledCounter& counter, const SamplerScope& scope, bool is_first);
  bool map_rings();
  Result<void> connect_events(size_t first);
  void peek(Ring& ring) const;

  SamplerScope scope_;
  SampledCounter tasks_;  // The dummy event that records tasks' names, forks and code.
  std::vector<Event> events_;
  std::vector<Ring> rings_;
  size_t ring_bytes_ = 0;
  Fd wakeups_;
};

}  // namespace sonde::perf
