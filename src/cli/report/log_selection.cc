#include "cli/report/log_selection.h"

#include "cli/options/scope_options.h"
#include "probe/events.h"

namespace sonde {
namespace {

bool names_syscall(const Probe& probe, std::string_view event) {
  const bool is_exit = event.starts_with("sys_exit_");
  if (!is_exit && (probe.on_return || !event.starts_with("sys_enter_"))) return false;
  if (glob_matches(probe.name, std::string{event.substr(event.find('_', 4) + 1)})) return true;
  const Result<std::vector<const Syscall*>> calls = match_syscalls(probe.name);
  return calls && std::ranges::any_of(*calls, [&](const Syscall* call) {
           return tracepoint_of(*call, is_exit).name == event;
         });
}

}  // namespace

Result<LogSelection> LogSelection::parse(const std::vector<Options::Given>& given) {
  LogSelection made;
  std::string filters;
  bool excludes = false;
  for (const auto& [option, value] : given) {
    if (option == "-v") {
      excludes = true;
    } else if (option == "--filter") {
      if (made.rules_.empty()) made.rules_.push_back({"*", TRY(parse_probes("*")), {}, {}, excludes});
      if (made.rules_.back().probes.empty())
        return error("--filter goes with -e; -F takes its own after a colon");
      TRY(add_filter(filters, value));
      made.rules_.back().filter.emplace(TRY(ir::parse_filter(filters)));
    } else {
      if (given.front().option == "--filter")
        return error("--filter binds to the -e before it, and one comes before any");
      Rule& rule = made.rules_.emplace_back(Rule{.text = value, .excludes = excludes});
      filters.clear();
      const size_t colon = value.find(':');
      if (option == "--event") rule.probes = TRY(parse_probes(value));
      if (option == "--event") continue;
      for (const std::string_view name : split(std::string_view{value}.substr(0, colon), ','))
        rule.patterns.push_back(TRY(ir::Regex::compile(fmt::format("^({})$", trimmed(name)))));
      if (colon != std::string::npos)
        rule.filter = TRY(ir::RecordedFilter::of_trace_cmd(value.substr(colon + 1)));
    }
  }
  if (excludes && (made.rules_.empty() || !made.rules_.back().excludes))
    return error("-v needs an -F or -e after it");
  for (const Rule& rule : made.rules_) {
    for (const Probe& probe : rule.probes) {
      if (probe.kind == ProbeKind::user || probe.kind == ProbeKind::usdt || probe.kind == ProbeKind::pmu)
        return error("{} cannot be in a kernel's trace; name a tracepoint, syscall:NAME or kernel:FUNCTION",
                     probe.text);
    }
  }
  return made;
}

LogSelection::Match LogSelection::match(const Rule& rule, const LoggedEvent& event) {
  const std::string system{event.system};
  const std::string name{event.name};
  for (const ir::Regex& pattern : rule.patterns) {
    if (pattern.matches(name) || pattern.matches(system) ||
        pattern.matches(fmt::format("{}/{}", system, name)))
      return Match::always;
  }
  Match best = Match::never;
  for (const Probe& probe : rule.probes) {
    const bool is_bare = probe.kind == ProbeKind::bare;
    // Saved text does not say an event's system.
    const bool in_system = system.empty() ? !has_wildcard(probe.name) || probe.scope == "*" ||
                                                name.starts_with(probe.scope) ||
                                                (probe.scope == "syscalls" && name.starts_with("sys_"))
                                          : glob_matches(probe.scope, system);
    if ((probe.kind == ProbeKind::tracepoint && in_system && glob_matches(probe.name, name)) ||
        (is_bare && (glob_matches(probe.name, name) ||
                     (system.empty() ? name.starts_with((probe.name == "syscalls" ? "sys" : probe.name) + "_")
                                     : glob_matches(probe.name, system)))) ||
        ((is_bare || probe.kind == ProbeKind::syscall) && names_syscall(probe, name)))
      return Match::always;
    if ((is_bare || probe.kind == ProbeKind::kernel) &&
        (name == "function" || event.step != LoggedEvent::Step::none))
      best = Match::by_function;
  }
  return best;
}

bool LogSelection::judge(const LoggedEvent& event) {
  const auto [known, is_new] = matches_.try_emplace(event.kind);
  if (is_new) names_.emplace_back(event.name);
  for (size_t i = 0; is_new && i < rules_.size(); ++i) known->second.push_back(match(rules_[i], event));
  bool is_taken = rules_.front().excludes;
  took_function_ = false;
  for (size_t i = 0; i < rules_.size(); ++i) {
    Rule& rule = rules_[i];
    const auto names_function = [&](const Probe& probe) {
      return (!probe.on_return || event.step == LoggedEvent::Step::exit) &&
             glob_matches(probe.name, std::string{event.function});
    };
    if (known->second[i] == Match::never ||
        (known->second[i] == Match::by_function && std::ranges::none_of(rule.probes, names_function)))
      continue;
    rule.has_matched = true;
    took_function_ |= !rule.excludes && known->second[i] == Match::by_function;
    if (!rule.filter || rule.filter->passes(event)) is_taken = !rule.excludes;
  }
  return is_taken;
}

bool LogSelection::takes(const LoggedEvent& event) {
  if (rules_.empty()) return true;
  const bool is_taken = judge(event);
  bool& took_latest = took_latest_[event.cpu];
  if (!event.is_stack) return took_latest = is_taken;
  return rules_.front().excludes ? is_taken && took_latest : is_taken || took_latest;
}

Result<void> LogSelection::check() const {
  for (const Rule& rule : rules_) {
    if (rule.filter) TRY(rule.filter->check());
    if (rule.has_matched || rule.excludes || names_.empty()) continue;
    const std::vector<std::string> near = near_matches(rule.text.substr(rule.text.rfind(':') + 1), names_);
    return error("no event matches '{}'{}", printable(rule.text),
                 near.empty() ? "; there are " + listed(names_, 12) : did_you_mean(near));
  }
  return {};
}

}  // namespace sonde
