// Weighs the polls that find a thread blocked.
//
// A poll does not come at a fair moment: on a busy machine sonde is most likely to get a CPU when the thread
// has just given one up. The scheduler's account tells how long the thread has really been blocked since the
// last such poll, and whether this is still the same wait.
#pragma once

#include <algorithm>
#include <chrono>

#include "engine/patch/sampling/samples.h"
#include "engine/patch/sampling/task_folder.h"

namespace sonde::patch {

class BlockedTime {
 public:
  using Steady = std::chrono::steady_clock;

  // `elapsed_ns` is the time since the previous poll. The weight's count is zero if the thread has not run
  // since it was last found blocked: the polls of one wait are not independent samples.
  SampleWeight weigh(const std::optional<TaskFolder::Schedule>& schedule, Steady::time_point now,
                     double elapsed_ns) {
    double ns = elapsed_ns;
    const bool is_same_wait = schedule && last_ && schedule->turns == last_->turns;
    if (schedule && last_) {
      const double passed = nanoseconds_of(now - last_at_);
      // The account also holds time that a hypervisor took, which must not pile up.
      ns = std::clamp(passed - (schedule->runnable_ns - last_->runnable_ns) - stopped_ns_, 1.0,
                      2 * elapsed_ns + 1);
    }
    last_ = schedule;
    last_at_ = now;
    stopped_ns_ = 0;
    return is_same_wait ? SampleWeight{ns} : SampleWeight::of_one(ns, 0);
  }

  // The thread was stopped for a sample, which is no wait of its own.
  void add_stop(double ns) { stopped_ns_ += ns; }

 private:
  std::optional<TaskFolder::Schedule> last_;
  Steady::time_point last_at_;
  double stopped_ns_ = 0;
};

}  // namespace sonde::patch
