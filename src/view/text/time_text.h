// Times for people, with no more digits than their samples support.
#pragma once

#include <string>

#include "model/profile/profile.h"

namespace sonde {

struct TimeText {
  // "1.25 ms" if it was measured, "~1.3 ms" if it was sampled, and "<2.0 ms" if samples give only a bound.
  std::string time;
  std::string error;  // "12%" beside a sampled time. Otherwise empty.

  std::string joined() const { return error.empty() ? time : time + " ±" + error; }
};

// `error_ns` is as in FunctionTotals.
TimeText time_text(double ns, double error_ns);

// A function's times.
struct TimeTexts {
  explicit TimeTexts(const FunctionTotals& totals);

  TimeText total, self, mean, max;
};

}  // namespace sonde
