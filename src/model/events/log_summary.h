// The summary of a log: how many of each event it has, when they happened, and a profile of its functions.
#pragma once

#include "model/graph/call_nester.h"
#include "model/graph/graph_profile.h"
#include "model/rows/charts.h"

namespace sonde {

// The times of the earliest and the latest event.
struct TimeSpan {
  uint64_t first = UINT64_MAX;
  uint64_t last = 0;

  void add(const LoggedEvent& event) {
    if (!event.time) return;
    first = std::min(first, *event.time);
    last = std::max(last, *event.time);
  }
  uint64_t length() const { return last - std::min(first, last); }
};

// Adds what the log says of its run.
void add_log_facts(RunFacts& run, const LogFacts& log);

class LogSummary {
 public:
  LogSummary(const LogFacts& log, bool per_thread, bool with_chart)
      : log_(log), timed_(per_thread), untimed_(per_thread), with_chart_(with_chart) {}

  void add(const LoggedEvent& event);
  // Marks the chart, where lost events would otherwise look like a lull.
  void add_gap(const LoggedEvent& next) { chart_.add("[gaps]", next.signed_time()); }

  // The profile of function_graph's calls or, if there were none, of the function tracer's. It may be empty.
  Profile take_profile();
  std::vector<std::pair<std::string, uint64_t>> counts() const;
  const EventChart& chart() const { return chart_; }
  std::optional<uint64_t> length_ns() const;

 private:
  const LogFacts& log_;
  GraphProfile timed_;
  GraphProfile untimed_;
  CallNester nester_{timed_, false};
  bool with_chart_;
  EventChart chart_;
  absl::flat_hash_map<uint32_t, std::pair<std::string, uint64_t>> kinds_;
  TimeSpan span_;
};

}  // namespace sonde
