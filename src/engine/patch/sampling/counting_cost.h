// Tells how much of the time that is sampled in counting stubs is really their cost.
//
// A sample falls where the processor waits for the oldest instruction to finish. A stub's two loads and its
// increment depend on each other, and the program's next instructions run during that wait. So some of a
// stub's samples stand for the program's own time. The closer the calls follow each other, the more do: in a
// loop of empty calls three quarters of the samples are in the stub, which takes only a quarter of the time.
#pragma once

#include <cmath>

namespace sonde::patch {

// Of the samples in stubs, the part that stands for the program. `share` is their part of all running
// samples. The curve is fitted to programs whose untraced time is known; see docs/performance.md.
inline double hidden_by_counting(double share) {
  constexpr double kLargestCost = 0.45;  // As a part of the time.
  return 1 - 1 / std::hypot(1.0, share / kLargestCost);
}

}  // namespace sonde::patch
