#include "view/text/time_text.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace sonde {
namespace {

// Rounds to two significant digits, with `to_integer` as the rounding function.
std::string rough_duration(double ns, double (*to_integer)(double)) {
  const double step = std::pow(10, std::floor(std::log10(std::max(ns, 10.0))) - 1);
  std::string text = duration_text(to_integer(ns / step) * step);
  // The third digit is now zero, and is left out where it is a decimal.
  const size_t point = text.find('.');
  if (point == std::string::npos) return text;
  return point == 1 ? text.erase(3, 1) : text.erase(point, text.find(' ') - point);
}

}  // namespace

TimeText time_text(double ns, double error_ns) {
  constexpr double kThirdDigitError = 0.01;
  if (error_ns <= 0) return {duration_text(ns), ""};
  if (ns + error_ns < 1) return {"<1 ns", ""};
  if (error_ns >= ns) return {"<" + rough_duration(ns + error_ns, std::ceil), ""};
  return {"~" + (error_ns <= kThirdDigitError * ns ? duration_text(ns) : rough_duration(ns, std::round)),
          fmt::format("{:.0f}%", std::ceil(100 * error_ns / ns))};
}

TimeTexts::TimeTexts(const FunctionTotals& totals) : total{"-"}, self{"-"}, mean{"-"}, max{"-"} {
  if (!totals.timed()) return;
  const auto total_ns = static_cast<double>(totals.total_ns);
  const auto total_error = static_cast<double>(totals.total_error_ns);
  const auto self_ns = static_cast<double>(totals.self_ns);
  const auto self_error = static_cast<double>(totals.self_error_ns);
  total = time_text(total_ns, total_error);
  self = time_text(self_ns, self_error);
  // The total is a bound on the self time too, and may be the closer one.
  if (self_error > 0 && self_error >= self_ns && total_ns + total_error < self_ns + self_error)
    self = time_text(0, std::max(total_ns + total_error, 1.0));
  if (totals.calls != 0) {
    const auto calls = static_cast<double>(totals.calls - totals.untimed_calls);
    mean = time_text(totals.mean_ns(), total_error / calls);
  }
  const auto max_ns = static_cast<double>(totals.max_ns);
  if (totals.has_max()) max = time_text(max_ns, total_ns > 0 ? total_error * max_ns / total_ns : total_error);
}

}  // namespace sonde
