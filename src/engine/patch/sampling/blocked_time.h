// Weighs the polls that find a thread blocked.
//
// Polls are biased: on a busy machine sonde is most likely to get a CPU just when the thread has given one
// up. So a poll is weighed by the scheduler's statistics, which tell how long the thread has really been
// blocked since the last such poll, and whether this is still the same wait. A wait lasts until the thread
// runs again, so it includes the time in the run queue after a wake-up. The statistics do not separate that
// from queueing after a preemption, so each stay in the queue is taken to be equally long.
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
    return schedule && last_ && schedule->timeslices == last_->timeslices;
  }

  // `sleeps` is the thread's count of voluntary switches, unless this is the same wait. `elapsed_ns` is the
  // time since the previous poll. The polls of one wait are not independent, so only the first counts as a
  // sample.
  SampleWeight weigh(const std::optional<TaskFolder::Schedule>& schedule, std::optional<uint64_t> sleeps,
                     Steady::time_point now, double elapsed_ns) {
    const bool is_first = !is_same_wait(schedule);
    double ns = elapsed_ns;
    if (schedule && last_) {
      const double new_sleeps =
          std::max(static_cast<double>(sleeps.value_or(sleeps_) - sleeps_) - stops_, 0.0);
      const double timeslices =
          std::max({static_cast<double>(schedule->timeslices - last_->timeslices), new_sleeps, 1.0});
      const double preempted_ns = (schedule->queued_ns - last_->queued_ns) * (1 - new_sleeps / timeslices);
      const double running_ns = schedule->running_ns - last_->running_ns + stopped_ns_;
      // The remainder includes time stolen by a hypervisor, so it is capped: a sleep that no poll has seen
      // was not much longer than the time between two polls.
      ns = std::clamp(nanoseconds_of(now - last_at_) - running_ns - preempted_ns, 1.0,
                      (2 + new_sleeps) * elapsed_ns + 1);
    }
    last_ = schedule;
    last_at_ = now;
    sleeps_ = sleeps.value_or(sleeps_);
    stops_ = stopped_ns_ = 0;
    return is_first ? SampleWeight::of_one(ns, 0) : SampleWeight{ns};
  }

  // Notes that the thread was stopped for a sample, which must not pass for a wait of its own.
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
