// What makes a TimeChart: of events as they pass, or of a count's intervals.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "model/counts.h"
#include "model/rows/time_chart.h"

namespace sonde {

// Its steps widen as the events go on.
class EventChart {
 public:
  void add(std::string_view name, std::optional<int64_t> time_ns);
  bool is_empty() const { return series_.empty(); }
  // Says in `notes` what it merged or left out.
  TimeChart chart(std::vector<std::string>& notes) const;

 private:
  void widen();

  absl::flat_hash_map<std::string, std::vector<uint64_t>> series_;
  int64_t start_ns_ = 0;
  uint64_t last_ns_ = 0;  // From the start.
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
  absl::flat_hash_map<std::string, size_t> places_;  // Among the series.
  uint64_t intervals_ = 0;
  uint64_t per_step_ = 1;
};

}  // namespace sonde
