#include "script/run/floating_natives.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "script/run/services.h"

namespace sonde::script {
namespace {

double double_in(const Value& value) { return std::bit_cast<double>(value.number); }
Value bits_of(double number) { return {std::bit_cast<int64_t>(number)}; }

template <typename Operation>
Result<Value> on_two_doubles(Services& /*services*/, Arguments given) {
  return bits_of(Operation{}(double_in(given[0]), double_in(given[1])));
}

// This is IEEE 754's remainder, whose quotient is rounded to the nearest, and not that of fmod().
Result<Value> double_remainder(Services& /*services*/, Arguments given) {
  return bits_of(std::remainder(double_in(given[0]), double_in(given[1])));
}

Result<Value> double_root(Services& /*services*/, Arguments given) {
  return bits_of(std::sqrt(double_in(given[0])));
}

Result<Value> double_from_long(Services& /*services*/, Arguments given) {
  return bits_of(static_cast<double>(given[0].number));
}

Result<Value> double_from_text(Services& /*services*/, Arguments given) {
  double number = 0;
  if (!absl::SimpleAtod(given[0].text, &number))
    return error("{} is no floating-point number", literal_of(given[0].text));
  return bits_of(number);
}

// The second argument is the number of decimals. With none, SystemTap drops the fraction and does not round.
Result<Value> double_to_text(Services& services, Arguments given) {
  const double number = double_in(given[0]);
  if (std::isnan(number)) return Value{0, "NaN"};
  if (std::isinf(number)) return Value{0, number < 0 ? "-Infinity" : "Infinity"};
  const int64_t decimals = std::clamp<int64_t>(given[1].number, 0, services.limits.text_size);
  return Value{0, fmt::format("{:.{}f}", decimals == 0 ? std::trunc(number) : number, decimals)};
}

// SystemTap numbers the ways of rounding as the SoftFloat library does.
Result<double> rounded_in_mode(double number, int64_t mode) {
  enum Mode { kNearestEven, kTowardsZero, kDown, kUp, kNearestAway, kToOdd = 6 };
  switch (mode) {
    case kNearestEven: return std::nearbyint(number);
    case kTowardsZero: return std::trunc(number);
    case kDown: return std::floor(number);
    case kUp: return std::ceil(number);
    case kNearestAway: return std::round(number);
    case kToOdd: return std::fmod(std::floor(number), 2) != 0 ? std::floor(number) : std::ceil(number);
    default: return error("fp_to_long() has no rounding mode {}; there are 0 to 4, and 6", mode);
  }
}

// The third argument only sets a flag in SystemTap, which no script can read.
Result<Value> double_to_long(Services& /*services*/, Arguments given) {
  constexpr double kBeyondLong = 0x1p63;
  const double whole = TRY(rounded_in_mode(double_in(given[0]), given[1].number));
  if (std::isnan(whole)) return Value{0};
  if (whole >= kBeyondLong) return Value{INT64_MAX};
  if (whole < -kBeyondLong) return Value{INT64_MIN};
  return Value{static_cast<int64_t>(whole)};
}

constexpr Native kFloatingNatives[] = {
    {"fp_add", "nnn", on_two_doubles<std::plus<>>},
    {"fp_sub", "nnn", on_two_doubles<std::minus<>>},
    {"fp_mul", "nnn", on_two_doubles<std::multiplies<>>},
    {"fp_div", "nnn", on_two_doubles<std::divides<>>},
    {"fp_rem", "nnn", double_remainder},
    {"fp_sqrt", "nn", double_root},
    {"long_to_fp", "nn", double_from_long},
    {"string_to_fp", "ns", double_from_text},
    {"fp_to_string", "snn", double_to_text},
    {"fp_to_long", "nnnn", double_to_long},
};

}  // namespace

std::span<const Native> floating_natives() { return kFloatingNatives; }

}  // namespace sonde::script
