#include "recording/event_rules.h"

#include "base/text.h"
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

// Saved text does not give an event's system, which must then be guessed from the start of its name.
bool names_event(const Probe& probe, const std::string& system, const std::string& name) {
  switch (probe.kind) {
    case ProbeKind::tracepoint:
      if (!glob_matches(probe.name, name)) return false;
      if (!system.empty()) return glob_matches(probe.scope, system);
      return !has_wildcard(probe.name) || probe.scope == "*" || name.starts_with(probe.scope) ||
             (probe.scope == "syscalls" && name.starts_with("sys_"));
    case ProbeKind::syscall: return names_syscall(probe, name);
    case ProbeKind::bare:
      if (glob_matches(probe.name, name) || names_syscall(probe, name)) return true;
      if (!system.empty()) return glob_matches(probe.name, system);
      return name.starts_with((probe.name == "syscalls" ? "sys" : probe.name) + "_");
    default: return false;
  }
}

}  // namespace

Result<EventRules> EventRules::of(std::vector<EventRule> rules) {
  for (const EventRule& rule : rules) {
    for (const Probe& probe : rule.probes) {
      if (probe.kind == ProbeKind::user || probe.kind == ProbeKind::usdt || probe.kind == ProbeKind::pmu)
        return error("{} cannot be in a kernel's trace; name a tracepoint, syscall:NAME or kernel:FUNCTION",
                     probe.text);
    }
  }
  EventRules made;
  made.has_matched_.resize(rules.size());
  made.rules_ = std::move(rules);
  return made;
}

EventRules::Match EventRules::match(const EventRule& rule, const LoggedEvent& event) {
  const std::string system{event.system};
  const std::string name{event.name};
  for (const ir::Regex& pattern : rule.patterns) {
    if (pattern.matches(name) || pattern.matches(system) ||
        pattern.matches(fmt::format("{}/{}", system, name)))
      return Match::always;
  }
  Match best = Match::never;
  for (const Probe& probe : rule.probes) {
    if (names_event(probe, system, name)) return Match::always;
    if ((probe.kind == ProbeKind::bare || probe.kind == ProbeKind::kernel) &&
        (name == "function" || event.step != LoggedEvent::Step::none))
      best = Match::by_function;
  }
  return best;
}

bool EventRules::apply_rules(const LoggedEvent& event) {
  const auto [known, is_new] = matches_.try_emplace(event.kind);
  if (is_new) {
    names_.emplace_back(event.name);
    for (const EventRule& rule : rules_) known->second.push_back(match(rule, event));
  }
  bool is_taken = rules_.front().excludes;
  took_function_ = false;
  for (size_t i = 0; i < rules_.size(); ++i) {
    EventRule& rule = rules_[i];
    const auto names_function = [&](const Probe& probe) {
      return (!probe.on_return || event.step == LoggedEvent::Step::exit) &&
             glob_matches(probe.name, std::string{event.function});
    };
    if (known->second[i] == Match::never ||
        (known->second[i] == Match::by_function && std::ranges::none_of(rule.probes, names_function)))
      continue;
    has_matched_[i] = 1;
    took_function_ |= !rule.excludes && known->second[i] == Match::by_function;
    if (!rule.filter || rule.filter->passes(event)) is_taken = !rule.excludes;
  }
  return is_taken;
}

bool EventRules::takes_by_rules(const LoggedEvent& event) {
  const bool is_taken = apply_rules(event);
  bool& took_latest = took_latest_[event.cpu];
  if (event.is_stack) return rules_.front().excludes ? is_taken && took_latest : is_taken || took_latest;
  took_latest = is_taken;
  return is_taken;
}

Result<void> EventRules::check() const {
  for (size_t i = 0; i < rules_.size(); ++i) {
    const EventRule& rule = rules_[i];
    if (rule.filter) TRY(rule.filter->check());
    if (has_matched_[i] != 0 || rule.excludes || names_.empty()) continue;
    const std::vector<std::string> near = near_matches(rule.text.substr(rule.text.rfind(':') + 1), names_);
    return error("no event matches '{}'{}", printable(rule.text),
                 near.empty() ? "; there are " + listed(names_, 12) : did_you_mean(near));
  }
  return {};
}

}  // namespace sonde
