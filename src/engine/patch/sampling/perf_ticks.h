// Samples the running threads of a command by the kernel's perf events.
#pragma once

#include <functional>
#include <memory>

#include "engine/patch/sampling/samples.h"
#include "engine/patch/sampling/stack_walk.h"
#include "engine/perf/sampler.h"

namespace sonde::patch {

class PerfTicks {
 public:
  // For a command that has not yet started a thread. Nothing is sampled until start().
  static Result<std::unique_ptr<PerfTicks>> open(pid_t command);

  // An ordinary user may be allowed no samples in the kernel.
  bool sees_kernel() const { return counter_.attributes.exclude_kernel == 0; }

  void start();

  // The time is by the time-stamp counter.
  using Take = std::function<void(const ThreadState& thread, uint64_t ticks, const SampleWeight& weight)>;
  void drain(double nanoseconds_per_tick, const Take& take);

 private:
  perf::SampledCounter counter_;
  std::unique_ptr<perf::Sampler> sampler_;
  std::optional<double> cost_ns_;  // Of one sample, to its thread. It is measured at the start.
};

}  // namespace sonde::patch
