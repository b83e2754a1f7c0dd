// Keeps a wildcard from crippling its target.
//
// A uprobe costs microseconds, and a wildcard is bound to match functions that take nanoseconds and are
// called all the time. So the budget estimates, ten times a second, the share of the target's time that goes
// to the uprobes of functions that only wildcards selected. What exceeds a tenth adds up as a *debt*, which
// quieter times pay off. A short run or a burst is thus counted exactly. Once the debt reaches a second, the
// costliest functions lose their probes for the rest of the run, and their counts become lower bounds.
#pragma once

#include "capture/live_run.h"
#include "engine/bpf/calls/call_engine.h"
#include "engine/bpf/uprobe_cost.h"
#include "engine/bpf/uprobe_placement.h"
#include "probe/function_selector.h"

namespace sonde {

class UprobeBudget {
 public:
  static constexpr std::chrono::milliseconds kPeriod{100};

  // The engine must have a meter.
  UprobeBudget(bpf::CallEngine& engine, bpf::UprobePlacement& placement, const FunctionSelector& selector)
      : engine_(engine), meter_(*engine.meter()), placement_(placement), selector_(selector) {}

  void add_file(bpf::UprobePlacement::FileNumber number);
  // Says that a process and its descendants are part of the target.
  void add_family(pid_t pid);

  // Call this once in each period.
  void enforce();

 private:
  struct File {
    bpf::UprobePlacement::FileNumber number;
    std::vector<uint32_t> counters;   // The first counter of each function that is probed in the file.
    std::vector<uint32_t> removable;  // Of those, the ones that no probe names outright.
    uint32_t generation = 0;
  };

  // What one function's probes cost during a period.
  struct Expense {
    File* file;
    uint32_t counter;
    bpf::UprobeMeter::Hits hits;
    double seconds = 0;
  };

  std::vector<Expense> take_expenses();
  double put_prices(std::span<Expense> expenses, double elapsed);
  double busy_processors(double elapsed);
  void remove_costliest(std::span<Expense> expenses, double excess);
  void remove_marked_sites(File& file);

  bpf::CallEngine& engine_;
  bpf::UprobeMeter& meter_;
  bpf::UprobePlacement& placement_;
  const FunctionSelector& selector_;
  std::deque<File> files_;
  std::set<pid_t> families_;
  std::optional<bpf::UprobeCost> cost_;
  Clock::time_point period_start_ = Clock::now();
  std::optional<double> cpu_seconds_;  // The target's total when the period began, if it was read then.
  double debt_seconds_ = 0;
};

}  // namespace sonde
