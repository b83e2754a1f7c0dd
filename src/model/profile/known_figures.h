// A function's figures as the machine-readable formats give them: without those that were not measured.
#pragma once

#include <cmath>
#include <optional>

#include "model/profile/profile.h"

namespace sonde {

struct KnownFigures {
  std::optional<uint64_t> calls, untimed_calls, sampled_calls;
  std::optional<int64_t> total_ns, self_ns, mean_ns, max_ns, total_error_ns, self_error_ns;

  KnownFigures(const RunFacts& run, const FunctionTotals& totals) {
    if (run.has_calls) calls = totals.calls;
    if (run.has_calls && run.has_times) {
      untimed_calls = totals.untimed_calls;
      sampled_calls = totals.sampled_calls;
    }
    if (!run.has_times || !totals.timed()) return;
    total_ns = totals.total_ns;
    self_ns = totals.self_ns;
    total_error_ns = totals.total_error_ns;
    self_error_ns = totals.self_error_ns;
    if (run.has_calls) mean_ns = std::llround(totals.mean_ns());
    if (run.has_max && totals.has_max()) max_ns = totals.max_ns;
  }
};

}  // namespace sonde
