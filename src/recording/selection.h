// Which of a recording's events or samples are wanted.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace sonde {

// Each end of a range is in nanoseconds or, where `in_percent`, a share of the recording's length.
struct TimeRanges {
  std::vector<std::pair<double, double>> ranges;
  bool in_percent = false;

  void convert_to_nanoseconds(uint64_t first_ns, uint64_t length_ns) {
    for (auto& [start, stop] : ranges) {
      for (double* end : {&start, &stop})
        *end = static_cast<double>(first_ns) + *end / 100 * static_cast<double>(length_ns);
    }
    in_percent = false;
  }

  bool include(uint64_t time_ns) const {
    const auto time = static_cast<double>(time_ns);
    return ranges.empty() || std::ranges::any_of(ranges, [&](const auto& range) {
             return time >= std::round(range.first) && time <= std::round(range.second);
           });
  }
};

// An event must meet every condition. An empty list is no condition.
struct Selection {
  using Names = std::set<std::string, std::less<>>;

  std::optional<TimeRanges> times;
  std::vector<int> cpus, pids, tids;  // Sorted.
  Names comms;
  // These three apply only to samples. A log's events are chosen by EventRules.
  std::vector<std::string> events;
  Names objects, functions;

  bool includes_time_and_cpu(uint64_t time_ns, int cpu) const {
    return allows(cpus, cpu) && (!times || times->include(time_ns));
  }
  static bool allows(const std::vector<int>& list, int number) {
    return list.empty() || std::ranges::binary_search(list, number);
  }
  static bool allows(const Names& names, std::string_view name) {
    return names.empty() || names.contains(name);
  }
};

}  // namespace sonde
