// Samples the running threads of a command by the kernel's perf events.
#pragma once

#include <array>
#include <functional>
#include <memory>

#include "engine/patch/sampling/samples.h"
#include "engine/patch/sampling/stack_walk.h"
#include "engine/perf/sampler.h"

namespace sonde::patch {

class PerfTicks {
 public:
  // Call it before the command has started a thread. Nothing is sampled until start().
  static Result<std::unique_ptr<PerfTicks>> open(std::vector<pid_t> threads);

  // An ordinary user may be allowed no samples in the kernel.
  bool sees_kernel() const { return counters_.front().attributes.exclude_kernel == 0; }

  void start();
  // Drops to a quarter of the rate, for good.
  void slow_down();

  // `ticks` is the time of the sample, in the hooks' ticks.
  using Take = std::function<void(const ThreadState& thread, uint64_t ticks, const SampleWeight& weight)>;
  void drain(double nanoseconds_per_tick, const Take& take);

 private:
  // There is a counter for each rate, since the copies that threads inherit cannot be given another period.
  std::array<perf::SampledCounter, 2> counters_;
  bool is_slow_ = false;
  std::unique_ptr<perf::Sampler> sampler_;
  std::optional<double> cost_ns_;  // What one sample costs its thread. It is measured by start().
};

}  // namespace sonde::patch
