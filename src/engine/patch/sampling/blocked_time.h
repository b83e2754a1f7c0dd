// Weighs the polls that find a thread blocked.
//
// A poll does not come at a fair moment: on a busy machine sonde is most likely to get a CPU when the thread
// has just given one up. The scheduler's account tells how long the thread has really been blocked since the
// last such poll, and whether this is still the same wait. A wait lasts until the thread runs again, so the
// time in the run queue after a waking is part of it. That account is not kept apart from the queueing after
// a preemption, and the two are taken to be equally long each time.
#pragma once

#include <algorithm>
#include <chrono>

#include "engine/patch/sampling/samples.h"
#include "engine/patch/sampling/task_folder.h"

namespace sonde::patch {

class BlockedTime {
 public:
  using Steady = std::chrono::steady_clock;

  // Whether the thread has not run since it was last weighed.
  bool is_same_wait(const std::optional<TaskFolder::Schedule>& schedule) const {
    return schedule && last_ && schedule->turns == last_->turns;
  }

  // `sleeps` is the thread's count of them, unless this is the same wait, and `elapsed_ns` is the time since
  // the previous poll. The polls of one wait are not independent samples, so only the first has a count.
  SampleWeight weigh(const std::optional<TaskFolder::Schedule>& schedule, std::optional<uint64_t> sleeps,
                     Steady::time_point now, double elapsed_ns) {
    const bool is_first = !is_same_wait(schedule);
    double ns = elapsed_ns;
    if (schedule && last_) {
      const double new_sleeps =
          std::max(static_cast<double>(sleeps.value_or(sleeps_) - sleeps_) - stops_, 0.0);
      const double turns = std::max({static_cast<double>(schedule->turns - last_->turns), new_sleeps, 1.0});
      const double preempted_ns = (schedule->queued_ns - last_->queued_ns) * (1 - new_sleeps / turns);
      const double running_ns = schedule->running_ns - last_->running_ns + stopped_ns_;
      // The rest also holds time that a hypervisor took, which must not pile up. A sleep that no poll has
      // seen was not much longer than the time between two.
      ns = std::clamp(nanoseconds_of(now - last_at_) - running_ns - preempted_ns, 1.0,
                      (2 + new_sleeps) * elapsed_ns + 1);
    }
    last_ = schedule;
    last_at_ = now;
    sleeps_ = sleeps.value_or(sleeps_);
    stops_ = stopped_ns_ = 0;
    return is_first ? SampleWeight::of_one(ns, 0) : SampleWeight{ns};
  }

  // The thread was stopped for a sample, which is no wait of its own.
  void add_stop(double ns) {
    ++stops_;
    stopped_ns_ += ns;
  }

 private:
  std::optional<TaskFolder::Schedule> last_;
  Steady::time_point last_at_;
  uint64_t sleeps_ = 0;
  double stops_ = 0;
  double stopped_ns_ = 0;
};

}  // namespace sonde::patch
