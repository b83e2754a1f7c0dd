#include "format/json/reports.h"

#include "format/json/values.h"

namespace sonde {
namespace {

Json value_json(const Count& count) {
  if (count.status != CountStatus::counted) return {};
  const bool whole =
      count.whole_numbers && count.value == std::floor(count.value) && count.value <= UINT64_MAX;
  return whole ? Json(static_cast<uint64_t>(count.value)) : Json(static_cast<double>(count.value));
}

const char* detail_key(ListedKind kind) {
  if (kind == ListedKind::kernel || kind == ListedKind::user || kind == ListedKind::syscall)
    return "prototype";
  return kind == ListedKind::usdt ? "arguments" : "encoding";
}

}  // namespace

void write_count_lines(Sink& out, const CountTable& table) {
  for (const Count& count : table.counts) {
    out.write("{");
    if (table.interval_end) out.print("\"interval\" : {:.9f}, ", *table.interval_end);
    if (count.cpu) out.print("\"cpu\" : \"{}\", ", *count.cpu);
    if (!count.thread.empty()) out.print("\"thread\" : {}, ", text_of(count.thread));
    out.print(R"("counter-value" : "{}", "unit" : {}, "event" : {}, )",
              count.status == CountStatus::counted ? fmt::format("{:.6f}", count.value) : plain_value(count),
              text_of(count.unit), text_of(count.event));
    if (!count.cgroup.empty()) out.print("\"cgroup\" : {}, ", text_of(count.cgroup));
    if (table.runs > 1) out.print("\"variance\" : {:.2f}, ", count.spread_percent.value_or(0));
    out.print(
        "\"event-runtime\" : {}, \"pcnt-running\" : {:.2f}, \"metric-value\" : {:.6f}, \"metric-unit\" : "
        "\"{}\"}}\n",
        count.running_ns, count.running_percent(), count.rate ? count.rate->value : 0, metric_unit(count));
  }
}

CountDocument::CountDocument(Sink& out) : out_(out) { out.write("{\"counts\": ["); }

void CountDocument::add(const CountTable& table) {
  for (const Count& count : table.counts) {
    out_.write(std::exchange(empty_, false) ? "\n  " : ",\n  ");
    out_.write(text_of({{"time_s", table.interval_end.value_or(table.seconds)},
                        {"cpu", or_null(count.cpu)},
                        {"thread", or_null(count.thread)},
                        {"cgroup", or_null(count.cgroup)},
                        {"event", count.event},
                        {"status", status_key(count)},
                        {"value", value_json(count)},
                        {"unit", or_null(count.unit)},
                        {"spread_percent", or_null(count.spread_percent)},
                        {"enabled_ns", count.enabled_ns},
                        {"running_ns", count.running_ns},
                        {"rate", count.rate ? Json(count.rate->value) : Json()},
                        {"rate_unit", count.rate ? Json(count.rate->unit) : Json()}}));
  }
  last_.seconds = table.interval_end.value_or(table.seconds);
  last_.runs = table.runs;
  if (table.user_seconds) last_.user_seconds = last_.user_seconds.value_or(0) + *table.user_seconds;
  if (table.system_seconds) last_.system_seconds = last_.system_seconds.value_or(0) + *table.system_seconds;
}

void CountDocument::finish(const CountCaveats& caveats, std::span<const std::string> command) {
  const std::string rest = text_of({{"losses", losses_json(caveats.losses)},
                                    {"notes", caveats.notes},
                                    {"command", std::vector(command.begin(), command.end())},
                                    {"runs", last_.runs},
                                    {"elapsed_s", last_.seconds},
                                    {"user_s", or_null(last_.user_seconds)},
                                    {"system_s", or_null(last_.system_seconds)}});
  out_.print("\n],\n{}\n", rest.substr(1));
}

void write_listing_json(Sink& out, const Listing& listing) {
  out.write("{");
  {
    ArrayWriter entries{out, "entries"};
    for (const Listed& entry : listing.entries) {
      Json json{{"name", entry.name}, {"kind", kind_key(entry.kind)}};
      if (!entry.alias.empty()) json["alias"] = entry.alias;
      if (!entry.object.empty()) json[entry.kind == ListedKind::kernel ? "module" : "path"] = entry.object;
      if (entry.in_use) json["in_use"] = *entry.in_use;
      if (!entry.detail.empty()) json[detail_key(entry.kind)] = entry.detail;
      for (const ListedField& field : entry.fields) {
        json["fields"].push_back({{"name", field.name},
                                  {"type", field.type},
                                  {"offset", field.offset},
                                  {"size", field.size},
                                  {"signed", field.is_signed}});
      }
      entries.next().write(text_of(json));
    }
  }
  out.print(",\n\"notes\": {}}}\n", text_of(listing.notes));
}

void write_checks_json(Sink& out, std::string_view kernel_release, std::span<const Check> checks) {
  out.print("{{\"kernel\": {},\n", text_of(kernel_release));
  {
    ArrayWriter facilities{out, "facilities"};
    for (const Check& check : checks) {
      facilities.next().write(text_of({{"name", check.key},
                                       {"works", check.works},
                                       {"detail", or_null(check.detail)},
                                       {"affects", or_null(check.affects)}}));
    }
  }
  out.write("}\n");
}

}  // namespace sonde
