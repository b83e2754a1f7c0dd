// Builders of a TimeChart, from single events or from the intervals of `stat`. Neither knows how long the run
// will be, so each merges neighbouring steps whenever it has too many.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "model/counts.h"
#include "model/rows/time_chart.h"

namespace sonde {

class EventChart {
 public:
  void add(std::string_view name, std::optional<int64_t> time_ns);
  bool is_empty() const { return series_.empty(); }
  // Adds a note for whatever the chart merges or leaves out.
  TimeChart chart(std::vector<std::string>& notes) const;

 private:
  void widen();

  absl::flat_hash_map<std::string, std::vector<uint64_t>> series_;
  int64_t start_ns_ = 0;
  uint64_t last_ns_ = 0;  // The time of the latest event, counted from `start_ns_`.
  uint64_t untimed_ = 0;
  uint64_t step_ns_ = 1;
  bool doubles_next_ = true;
};

class IntervalChart {
 public:
  void add(const CountTable& interval);
  TimeChart chart(std::vector<std::string>& notes) const;

 private:
  TimeChart chart_;
  absl::flat_hash_map<std::string, size_t> places_;  // Each label's index among the series.
  uint64_t intervals_ = 0;
  uint64_t per_step_ = 1;
};

}  // namespace sonde
