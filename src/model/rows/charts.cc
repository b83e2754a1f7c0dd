#include "model/rows/charts.h"

#include <cmath>
#include <numeric>

#include "base/text.h"
#include "model/rows/total_rows.h"

namespace sonde {
namespace {

constexpr size_t kMostSteps = 500;
constexpr size_t kMostSeries = 500;

void add_to(double& sum, double value) {
  if (std::isnan(sum))
    sum = value;
  else if (!std::isnan(value))
    sum += value;
}

double total_of(const TimeChart::Series& series) {
  double total = 0;
  for (const double value : series.values) add_to(total, value);
  return total;
}

void put_busiest_first(TimeChart& chart) {
  std::vector<std::pair<double, TimeChart::Series>> ranked;
  for (TimeChart::Series& series : chart.series) {
    const double total = total_of(series);
    ranked.emplace_back(-total, std::move(series));
  }
  std::ranges::sort(ranked, {}, [](const auto& one) { return std::tie(one.first, one.second.name); });
  for (size_t i = 0; i < ranked.size(); ++i) chart.series[i] = std::move(ranked[i].second);
}

void merge_quietest(TimeChart& chart, std::vector<std::string>& notes) {
  if (chart.series.size() <= kMostSeries) return;
  put_busiest_first(chart);
  TimeChart::Series& others = chart.series[kMostSeries - 1];
  for (const TimeChart::Series& series : std::span{chart.series}.subspan(kMostSeries)) {
    for (size_t i = 0; i < series.values.size(); ++i) add_to(others.values[i], series.values[i]);
  }
  others.name = "[others]";
  notes.push_back(fmt::format("the chart has the {} quietest series merged into [others]",
                              grouped(chart.series.size() - kMostSeries + 1)));
  chart.series.resize(kMostSeries);
}

}  // namespace

// Widens the steps by 2 and by 5 in turns, so that a step is always a round time.
void EventChart::widen() {
  const size_t factor = std::exchange(doubles_next_, !doubles_next_) ? 2 : 5;
  step_ns_ *= factor;
  for (auto& [name, counts] : series_) {
    for (size_t i = 1; i < counts.size(); ++i) counts[i / factor] += std::exchange(counts[i], 0);
    counts.resize((counts.size() + factor - 1) / factor);
  }
}

void EventChart::add(std::string_view name, std::optional<int64_t> time_ns) {
  if (!time_ns) {
    ++untimed_;
    return;
  }
  if (series_.empty()) start_ns_ = *time_ns;
  // A call is added when it ends, so it may have begun before the first event that was added.
  const auto since = static_cast<uint64_t>(std::max(*time_ns, start_ns_) - start_ns_);
  last_ns_ = std::max(last_ns_, since);
  while (since / step_ns_ >= kMostSteps) widen();
  std::vector<uint64_t>& counts = series_[absl::string_view{name.data(), name.size()}];
  counts.resize(std::max<size_t>(counts.size(), since / step_ns_ + 1));
  ++counts[since / step_ns_];
}

TimeChart EventChart::chart(std::vector<std::string>& notes) const {
  if (untimed_ != 0)
    notes.push_back(fmt::format("the chart lacks {} without a time", counted(untimed_, "event")));
  if (untimed_ == 0 && series_.empty()) notes.emplace_back("there are no events");
  TimeChart made;
  for (uint64_t step = 0; step <= last_ns_ / step_ns_; ++step)
    made.ends.push_back(static_cast<double>(step + 1) * static_cast<double>(step_ns_) / 1e9);
  for (const auto& [name, counts] : series_) {
    made.series.push_back({name, "", {counts.begin(), counts.end()}});
    made.series.back().values.resize(made.ends.size());
  }
  put_busiest_first(made);
  merge_quietest(made, notes);
  return made;
}

void IntervalChart::add(const CountTable& interval) {
  std::vector<double>& ends = chart_.ends;
  if (intervals_ == 2 * kMostSteps * per_step_) {
    per_step_ *= 2;
    for (size_t i = 0; i < kMostSteps; ++i) ends[i] = ends[2 * i + 1];
    ends.resize(kMostSteps);
    for (TimeChart::Series& series : chart_.series) {
      std::vector<double>& values = series.values;
      for (size_t i = 1; i < values.size(); ++i) add_to(values[i / 2], std::exchange(values[i], NAN));
      values.resize(kMostSteps);
    }
  }
  ends.resize(intervals_++ / per_step_ + 1);
  ends.back() = interval.interval_end.value_or(interval.seconds);
  for (TimeChart::Series& series : chart_.series) series.values.resize(ends.size(), NAN);
  for (const Count& count : interval.counts) {
    // Of a wildcard's matches, only those that fire are shown.
    const std::string label = count_label(count);
    if (count.wildcard && count.value == 0 && !places_.contains(label)) continue;
    const auto [place, is_new] = places_.try_emplace(label, chart_.series.size());
    if (is_new)
      chart_.series.push_back({label, count.unit, std::vector(ends.size(), count.wildcard ? 0. : NAN)});
    if (count.status == CountStatus::counted)
      add_to(chart_.series[place->second].values.back(), static_cast<double>(count.value));
  }
}

TimeChart IntervalChart::chart(std::vector<std::string>& notes) const {
  TimeChart made = chart_;
  if (per_step_ > 1)
    notes.push_back(fmt::format("each step of the chart is {} intervals, merged", per_step_));
  merge_quietest(made, notes);
  return made;
}

}  // namespace sonde
