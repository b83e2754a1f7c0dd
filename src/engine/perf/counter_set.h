// perf events that count, opened on every thread or CPU of a run.
//
// The kernel tells how long a counter was enabled and how long it ran, and the ratio scales up one that had
// to share its hardware. On a hybrid machine that ratio misleads: a thread's counter for one kind of core is
// also enabled, and not running, while the thread is on another kind. So the thread's time on each kind is
// measured apart, by an event on each of its CPUs that needs no hardware, and stands in for the time enabled.
#pragma once

#include <map>

#include "kernel/perf/perf_event.h"
#include "model/counts.h"

namespace sonde::perf {

struct CounterRequest {
  std::string name;  // For messages.
  perf_event_attr attributes;
  std::vector<int> cpus;  // These three are as in Counter.
  bool per_package = false;
  std::string core_kind;
  bool may_leave_out_kernel = false;  // If only user code may be counted, that is better than nothing.
  int group = -1;
  int cgroup = -1;  // A descriptor.
  std::string filter;
};

enum class Start { on_request, on_exec, at_once };

class CounterSet {
 public:
  // A counter that the machine lacks is no failure. A filter that the kernel refuses is EINVAL, with the
  // request's name as the message.
  static Result<CounterSet> open(std::span<const CounterRequest> requests,
                                 std::span<const PerfTarget> targets, Start start);
  // The target gets the next number, unless this fails. Yields false for a thread that has ended.
  Result<bool> add_target(const PerfTarget& target, Start start);

  void enable() const;
  void disable() const;

  bool is_supported(size_t request) const { return states_[request].opened || !states_[request].refused; }
  bool left_out_kernel(size_t request) const { return states_[request].left_out_kernel; }

  // Yields the count since the previous call, or nothing where the counter is not open, as on a CPU that
  // lacks its PMU.
  std::optional<Reading> read(size_t request, size_t target);

 private:
  struct State {
    bool opened = false;  // On any target.
    bool refused = false;
    bool left_out_kernel = false;
  };
  struct Opened {
    Fd event;
    bool leads = false;
    Reading last;
  };
  struct Target {
    std::vector<Opened> counters;                         // By request.
    std::map<std::string, std::vector<Fd>> time_on_kind;  // By kind of core, for a thread.
  };

  explicit CounterSet(std::span<const CounterRequest> requests)
      : requests_(requests.begin(), requests.end()), states_(requests.size()) {}
  Result<Fd> open_one(size_t request, const PerfTarget& target, int leader, Start start);
  static void enable(const Target& target);

  std::vector<CounterRequest> requests_;
  std::vector<State> states_;
  std::vector<Target> targets_;
};

}  // namespace sonde::perf
