#include "format/csv/counts.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "format/csv/csv.h"

namespace sonde {

void write_separated_counts(Sink& out, const CountTable& table, std::string_view separator) {
  const bool by_cpu = table.by_cpu();
  const bool by_thread = table.by_thread();
  const bool by_cgroup = !std::ranges::all_of(table.counts, &std::string::empty, &Count::cgroup);
  for (const Count& count : table.counts) {
    std::vector<std::string> fields;
    if (table.interval_end) fields.push_back(fmt::format("{:16.9f}", *table.interval_end));
    if (by_cpu) fields.push_back(count.cpu ? fmt::format("CPU{}", *count.cpu) : "");
    if (by_thread) fields.push_back(csv_text(count.thread, separator));
    fields.insert(fields.end(),
                  {plain_value(count), csv_text(count.unit, separator), csv_text(count.event, separator)});
    if (by_cgroup) fields.push_back(csv_text(count.cgroup, separator));
    if (table.runs > 1) fields.push_back(fmt::format("{:.2f}%", count.spread_percent.value_or(0)));
    fields.insert(fields.end(),
                  {std::to_string(count.running_ns), fmt::format("{:.2f}", count.running_percent()),
                   count.rate ? fmt::format("{:.{}f}", count.rate->value, count.rate->decimals) : "",
                   std::string{metric_unit(count)}});
    out.print("{}\n", absl::StrJoin(fields, std::string{separator}));
  }
}

void write_count_csv_heading(Sink& out) {
  out.write(
      "time_s,cpu,thread,cgroup,event,status,value,unit,spread_percent,enabled_ns,running_ns,rate,"
      "rate_unit\n");
}

void write_count_csv(Sink& out, const CountTable& table) {
  const auto figure = [](const auto& value) { return value ? fmt::format("{}", *value) : ""; };
  for (const Count& count : table.counts) {
    out.print("{:.9f},{},{},{},{},{},{},{},{},{},{},{},{}\n", table.interval_end.value_or(table.seconds),
              figure(count.cpu), csv_text(count.thread), csv_text(count.cgroup), csv_text(count.event),
              status_key(count), count.status == CountStatus::counted ? precise_value(count) : "",
              csv_text(count.unit), figure(count.spread_percent), count.enabled_ns, count.running_ns,
              count.rate ? fmt::format("{:.6f}", count.rate->value) : "", count.rate ? count.rate->unit : "");
  }
}

}  // namespace sonde
