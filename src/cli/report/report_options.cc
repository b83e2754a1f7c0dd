#include "cli/report/report_options.h"

#include "base/text.h"
#include "cli/options/scope_options.h"

namespace sonde {
namespace {

// Parses the value of -F: patterns of names, and perhaps a colon and a filter.
Result<void> parse_trace_cmd_rule(std::string_view text, EventRule& rule) {
  const size_t colon = text.find(':');
  for (const std::string_view name : split(text.substr(0, colon), ','))
    rule.patterns.push_back(TRY(ir::Regex::compile(fmt::format("^({})$", trimmed(name)))));
  if (colon != std::string_view::npos)
    rule.filter = TRY(ir::RecordedFilter::of_trace_cmd(std::string{text.substr(colon + 1)}));
  return {};
}

Result<EventRules> parse_event_rules(const std::vector<Options::Given>& given) {
  std::vector<EventRule> rules;
  std::string filters;
  bool excludes = false;
  for (const auto& [option, value] : given) {
    if (option == "-v") {
      excludes = true;
    } else if (option == "--filter") {
      if (rules.empty()) rules.push_back({"*", TRY(parse_probes("*")), {}, {}, excludes});
      if (rules.back().probes.empty()) return error("--filter goes with -e; -F takes its own after a colon");
      TRY(add_filter(filters, value));
      rules.back().filter.emplace(TRY(ir::parse_filter(filters)));
    } else {
      if (given.front().option == "--filter")
        return error("--filter binds to the -e before it, and one comes before any");
      EventRule& rule = rules.emplace_back(EventRule{.text = value, .excludes = excludes});
      filters.clear();
      if (option == "--event") {
        rule.probes = TRY(parse_probes(value));
      } else {
        TRY(parse_trace_cmd_rule(value, rule));
      }
    }
  }
  if (excludes && (rules.empty() || !rules.back().excludes)) return error("-v needs an -F or -e after it");
  return EventRules::of(std::move(rules));
}

}  // namespace

void LogOptions::add_to(Options& options, std::vector<Options::Given>& selections) {
  options.begin_group("Of trace.dat and saved text");
  options.flag("-t", layout.nanoseconds, "Times in nanoseconds");
  options.flag("-l", layout.latency, "The narrow latency layout");
  options.flag("-R", layout.raw,
               "Each event's fields, without its print format; in Parquet, numbers for names");
  options.flag("-N", by_formats_only, "The function tracers' events by their print formats too");
  options.in_order("-F", "FILTER", selections, "trace-cmd's filter, as in 'sched_switch: prev_pid == 1'");
  options.flag_in_order("-v", selections, "Leave out what each later -F or -e selects");
  options.flag("--stat", statistics, "Only the kernel's statistics of its buffers");
  options.flag("--summary", summary, "The number of each event, and a profile of the functions");
  options.flag("--compat", is_compatible, "Print as trace-cmd 3.4 does, where sonde would do better");
  options.refuse("--profile", "give --summary");
  options.refuse("-O,-L,-r", "sonde has no plugins; see -N and -R");
  options.refuse("-I", "leave out interrupts with: --filter '(common_flags & 8) == 0'");
  options.refuse(
      "-f,-P,-E,-p,-w,-H,-T,-V,-q,--ts-diff,--ts-offset,--align-ts,--nodate,--raw-ts,--uname,--cpus",
      "sonde report has no such option");
}

std::string LogOptions::first_given(const std::vector<Options::Given>& selections) const {
  for (const Options::Given& given : selections) {
    if (given.option != "--event") return given.option;
  }
  const std::pair<const char*, bool> all[] = {
      {"-t", layout.nanoseconds}, {"-l", layout.latency}, {"-R", layout.raw},         {"-N", by_formats_only},
      {"--stat", statistics},     {"--summary", summary}, {"--compat", is_compatible}};
  const auto* found = std::ranges::find(all, true, &std::pair<const char*, bool>::second);
  return found != std::end(all) ? found->first : "";
}

ReadOptions ReportOptions::reading(const SampleTableStyle& style) const {
  return {.decoder = {log.is_compatible, log.by_formats_only, log.layout.raw},
          .detail = samples.detail(style),
          .kallsyms = samples.kallsyms,
          .symfs = samples.symfs,
          .events = samples.wanted_events()};
}

Result<ReportOptions::OfLog> ReportOptions::selection_of_log(const InputFile& input) const {
  if (const std::string option = samples.first_given(SampleOptions::Group::only_samples); !option.empty())
    return error("{} is for perf.data, and this file is a trace of ftrace's", option);
  if (!has_binary_format(input) &&
      (log.layout.raw || log.by_formats_only || log.statistics || log.is_compatible || samples.kallsyms))
    return error("-R, -N, --stat, --compat and --kallsyms need a trace.dat, and this is text");
  EventRules rules = TRY(parse_event_rules(samples.selections));
  Selection selection = TRY(samples.selection());
  return OfLog{std::move(selection), std::move(rules)};
}

}  // namespace sonde
