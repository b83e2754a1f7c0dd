#include "engine/patch/sampling/counting_cost.h"

#include <algorithm>
#include <cmath>

namespace sonde::patch {

CountingCost::CountingCost(const ThreadSamples& samples, double period_ns) : period_ns_(period_ns) {
  for (const auto& [key, weight] : samples.of_mixed) {
    const FunctionId innermost = samples.stacks[key.stack].function & ~frame::kBehindThunk;
    for (Sampled* sampled : {&all_, &by_function_[innermost]}) {
      if (key.activity == Activity::counting) sampled->in_stubs_ns += weight.ns;
      if (key.activity == Activity::running) sampled->in_program_ns += weight.ns;
    }
  }
}

// The curve is fitted to programs whose untraced time is known; see docs/performance.md.
double CountingCost::overlapped_part(double counting_ns, double running_ns) const {
  constexpr double kLargestCost = 0.42;  // The most that stubs can cost, as a fraction of the time.
  // A few samples say little, so the whole thread's share weighs as much as this many.
  constexpr double kWeightOfThread = 20;
  const double prior_ns = kWeightOfThread * period_ns_;
  const double thread_share = all_.in_stubs_ns / std::max(all_.in_stubs_ns + all_.in_program_ns, 1.0);
  const double share = (counting_ns + thread_share * prior_ns) / (running_ns + prior_ns);
  return 1 - 1 / std::hypot(1.0, share / kLargestCost);
}

// A function that has as many samples as its stub outlasts the wait.
double CountingCost::own_part(FunctionId function) const {
  const auto found = by_function_.find(function);
  const Sampled sampled = found != by_function_.end() ? found->second : Sampled{};
  return std::min((sampled.in_program_ns + period_ns_) / (sampled.in_stubs_ns + period_ns_), 1.0);
}

}  // namespace sonde::patch
