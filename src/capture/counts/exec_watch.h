// Watches the execs of counted tasks, for those at which the kernel drops their counters.
//
// The watch takes an event for each CPU in each task. Every new thread pays about a microsecond for each,
// which the counters would show, so on a large machine it covers only the first tasks. There, dropped
// counters show when the command ends: it has used more CPU time than its events were running for.
#pragma once

#include "capture/dropped_events.h"
#include "capture/live_run.h"
#include "engine/perf/sampler.h"

namespace sonde {

class ExecWatch {
 public:
  // `count` opens the counters on one more thread, and is false if it cannot.
  ExecWatch(const Scope& scope, LiveRun& run, std::function<bool(pid_t)> count);
  ExecWatch(const ExecWatch&) = delete;
  ExecWatch& operator=(const ExecWatch&) = delete;

  // A failure here is ignored, since counting is worth more than watching.
  void attach(std::vector<pid_t> threads);
  // After this, dropped counters are noted but not opened again.
  void stop();
  void add_notes(std::vector<std::string>& notes) const;

 private:
  void open_records(std::vector<pid_t> threads, const std::vector<int>& cpus, bool inherits);
  void catch_up();

  const Scope& scope_;
  LiveRun& run_;
  std::function<bool(pid_t)> count_;
  std::unique_ptr<perf::Sampler> records_;
  DroppedEvents dropped_;
  Fd time_followed_;  // Open only if the command's children are not watched.
  double earlier_children_seconds_ = 0;
  bool is_stopped_ = false;
};

}  // namespace sonde
