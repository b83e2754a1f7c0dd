// A measure's figures, and their changes, for people.
#pragma once

#include "base/text.h"
#include "model/profile/comparison.h"

namespace sonde {

inline std::string figure_text(uint64_t figure, const Measure& measure) {
  return measure.is_time && figure != 0 ? duration_text(static_cast<double>(figure)) : grouped(figure);
}

// "+1.20 ms", "-300" or "0".
inline std::string change_text(const Flame::Figures& figures, const Measure& measure) {
  const auto [least, most] = std::minmax(figures[kOld], figures[kNew]);
  if (least == most) return "0";
  return (most == figures[kNew] ? "+" : "-") + figure_text(most - least, measure);
}

// "+12.5%", or "new" or "gone". Empty if both are zero.
inline std::string relative_change_text(const Flame::Figures& figures) {
  if (figures[kOld] == 0) return figures[kNew] == 0 ? "" : "new";
  if (figures[kNew] == 0) return "gone";
  return fmt::format("{:+.1f}%",
                     100 * static_cast<double>(change_of(figures)) / static_cast<double>(figures[kOld]));
}

// "time: 1.00 ms -> 1.20 ms (+200 us, +20.0%)".
inline std::string change_summary(const Flame::Figures& figures, const Measure& measure) {
  const std::string relative = relative_change_text(figures);
  return fmt::format("{}: {} -> {} ({}{}{})", printable(measure.name), figure_text(figures[kOld], measure),
                     figure_text(figures[kNew], measure), change_text(figures, measure),
                     relative.empty() ? "" : ", ", relative);
}

}  // namespace sonde
