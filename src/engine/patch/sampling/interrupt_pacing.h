// Decides when ptrace samples one thread, and how much time each of those samples stands for.
//
// A sample stops its thread, for microseconds on an idle machine and for far longer on a busy one. So the
// time to the next one follows what the last one took, and each sample weighs as much as the thread has run
// since the one before.
#pragma once

#include <chrono>
#include <optional>

#include "engine/patch/sampling/samples.h"
#include "engine/patch/sampling/task_folder.h"

namespace sonde::patch {

class InterruptPacing {
 public:
  using Steady = std::chrono::steady_clock;

  // The thread's running time that no sample stands for yet. perf's samples take from it too.
  double unsampled_ns = 0;

  bool is_due(Steady::time_point now) const { return now >= spared_until_; }
  // When the thread can next be sampled, or, if it is being sampled now, when it probably can after that.
  Steady::time_point next(Steady::time_point now, bool is_starting) const {
    return is_starting ? now + (spared_until_ - interrupted_at_) : spared_until_;
  }

  // Just before the thread is asked to stop.
  void begin(const TaskFolder& folder, Task task);
  // Once it has been let go. It is then left alone for `least_pause` or more.
  SampleWeight end(bool was_in_kernel, Steady::duration least_pause);

 private:
  double kept_in_kernel(double ns);

  Steady::time_point interrupted_at_;
  Steady::time_point spared_until_;
  // The kernel's account of the thread's time there, and the samples' own.
  std::optional<double> first_account_ns_;
  double accounted_ns_ = 0;
  double sampled_in_kernel_ns_ = 0;
  Steady::time_point accounted_at_;
  double owed_ns_ = 0;  // What samples in the kernel gave up, for the next one in the program.
};

}  // namespace sonde::patch
