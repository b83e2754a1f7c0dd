#pragma once

#include <cstddef>
#include <optional>

#include "model/profile/profile.h"

namespace sonde {

// Which part of a profile to show, in any format that has rows.
struct Presentation {
  std::optional<SortKey> sort;  // By default self time, or total time in a tree.
  std::optional<size_t> limit;  // Rows for each thread; zero for all. By default all, or a screenful.
  bool tree = false;
};

// The rows that a presentation asks for, where there is no screen to fit.
inline std::vector<FunctionRow> presented_rows(const Profile& profile,
                                               const std::map<FunctionId, FunctionTotals>& totals,
                                               const Presentation& presentation) {
  std::vector<FunctionRow> rows = sorted_rows(profile, totals, presentation.sort.value_or(SortKey::self));
  if (presentation.limit.value_or(0) != 0) rows.resize(std::min(rows.size(), presentation.limit.value_or(0)));
  return rows;
}

}  // namespace sonde
