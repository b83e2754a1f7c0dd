// Counts over time, in a bounded number of steps.
#pragma once

#include <string>
#include <vector>

namespace sonde {

struct TimeChart {
  struct Series {
    std::string name;
    std::string unit;            // Empty for a number of events.
    std::vector<double> values;  // One for each step. NaN where nothing was counted.
  };

  std::vector<double> ends;    // When each step ends and the next begins, in seconds from the start.
  std::vector<Series> series;  // The busiest first, or as the user named them.
};

}  // namespace sonde
