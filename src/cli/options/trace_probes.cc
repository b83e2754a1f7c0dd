#include "cli/options/trace_probes.h"

#include <absl/strings/ascii.h>
#include <regex.h>

#include "base/regex_size.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/options/scope_options.h"
#include "probe/bare_names.h"
#include "probe/events.h"
#include "syscall/codes.h"

namespace sonde {
namespace {

Probe syscall_probe(std::string_view pattern) {
  Probe probe{ProbeKind::syscall, fmt::format("syscall:{}", pattern)};
  probe.name = pattern;
  return probe;
}

bool take_negation(std::string_view& set) {
  bool is_negated = false;
  for (; set.starts_with('!'); set.remove_prefix(1)) is_negated = !is_negated;
  return is_negated;
}

Result<std::vector<Probe>> syscalls_matching(const std::string& expression) {
  TRY(check_regex_size(expression));
  regex_t compiled;
  if (::regcomp(&compiled, expression.c_str(), REG_EXTENDED | REG_NOSUB) != 0)
    return error("'{}' is no regular expression", expression);
  std::vector<Probe> found;
  for (const Syscall& call : syscalls()) {
    if (::regexec(&compiled, std::string{call.name}.c_str(), 0, nullptr, 0) == 0)
      found.push_back(syscall_probe(call.name));
  }
  ::regfree(&compiled);
  if (found.empty()) return error("no system call matches /{}", expression);
  return found;
}

// One member of a set in strace's spelling.
Result<std::vector<Probe>> syscalls_called(std::string_view word) {
  if (word == "none") return std::vector<Probe>{};
  if (word.starts_with('/')) return syscalls_matching(std::string{word.substr(1)});
  if (const std::optional<uint64_t> number = parse_number(word)) {
    const auto call = std::ranges::find(syscalls(), *number, &Syscall::number);
    if (call != syscalls().end()) word = call->name;
  }
  const std::string as_class = fmt::format("%{}", word);
  if (word == "all") {
    word = "*";
  } else if (syscall_class(as_class)) {
    word = as_class;
  }
  const Probe probe = syscall_probe(word);
  TRY(match_syscalls(probe.name));
  return std::vector{probe};
}

Result<uint64_t> parse_signals(std::string_view set) {
  const bool is_negated = take_negation(set);
  uint64_t signals = 0;
  for (const std::string_view word : split(set, ',')) {
    const std::string name = absl::AsciiStrToUpper(std::string{word});
    uint64_t found = name == "ALL" ? ~uint64_t{0} : 0;
    for (int number = 1; number <= kMostSignals; ++number) {
      if (name == signal_name(number) || name == signal_name(number).substr(3) ||
          name == std::to_string(number))
        found = uint64_t{1} << (number - 1);
    }
    if (found == 0 && name != "NONE") return error("-e signal=: there is no signal called '{}'", word);
    signals |= found;
  }
  return is_negated ? ~signals : signals;
}

Result<EventOptions::Status> parse_status(std::string_view set) {
  if (set == "all") return EventOptions::Status::any;
  const bool is_negated = take_negation(set);
  if (set != "successful" && set != "failed")
    return error("-e status= takes successful, failed or all, not '{}'", set);
  return (set == "failed") != is_negated ? EventOptions::Status::failed : EventOptions::Status::succeeded;
}

}  // namespace

void TraceProbes::add_options(Options& options) {
  options.in_order("-e,--event", "PROBE", given_,
                   "Trace these; by default, every system call. Also strace's trace=, signal= and status=");
  options.in_order("--trace", "SET", given_, "The same as -e trace=SET");
  options.in_order("--filter", "EXPR", given_, "Of the -e before it, only the events that pass");
  options.in_order("--show", "EXPR", given_, "With each event of the -e before it, this value too");
  options.texts("--exclude", "PROBE", exclusions_, "Leave these out");
}

bool TraceProbes::has_shows() const {
  return std::ranges::count(given_, "--show", &Options::Given::option) > 0;
}

Result<void> TraceProbes::add_syscalls(std::string_view set) {
  has_syscall_set_ = true;
  const bool is_negated = take_negation(set);
  if (is_negated) selected_.push_back({syscall_probe("*")});
  for (std::string_view word : split(set, ',')) {
    const bool is_optional = word.starts_with('?');
    Result<std::vector<Probe>> probes = syscalls_called(word.substr(is_optional ? 1 : 0));
    if (!probes && is_optional) continue;
    for (Probe& probe : TRY(std::move(probes))) {
      if (is_negated) {
        excluded_.push_back(std::move(probe));
      } else {
        selected_.push_back({std::move(probe)});
      }
    }
  }
  return {};
}

Result<void> TraceProbes::add_expression(const std::string& text, EventOptions& events) {
  const size_t equals = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz-");
  if (equals == std::string::npos || text[equals] != '=' || text.starts_with("operator")) {
    if (text == "all" || text == "none" || text.find_first_of("!/?") == 0 || syscall_class("%" + text))
      return add_syscalls(text);
    for (Probe& probe : TRY(parse_probes(text))) selected_.push_back({std::move(probe)});
    return {};
  }
  const std::string qualifier = text.substr(0, equals);
  const std::string_view set = std::string_view{text}.substr(equals + 1);
  if (qualifier == "trace" || qualifier == "t") return add_syscalls(set);
  if (qualifier == "signal" || qualifier == "signals" || qualifier == "s") {
    events.signals = TRY(parse_signals(set));
  } else if (qualifier == "status") {
    events.status = TRY(parse_status(set));
  } else {
    return error("-e {}= is not supported; of strace's qualifiers there are trace=, signal= and status=",
                 qualifier);
  }
  return {};
}

Result<void> TraceProbes::parse(EventOptions& events) {
  // Without any -e, a filter is for every system call.
  Selected usual{syscall_probe("*")};
  size_t latest = 0;
  for (const auto& [option, value] : given_) {
    if (option == "--filter" || option == "--show") {
      if (selected_.empty() && has_syscall_set_)
        return error("{} has no probe before it to apply to", option);
      for (Selected& one : selected_.empty() ? std::span{&usual, 1} : std::span{selected_}.subspan(latest)) {
        if (option == "--show") one.shows.push_back(value);
        if (option == "--filter") TRY(add_filter(one.filter, value));
      }
      continue;
    }
    const size_t before = selected_.size();
    TRY(option == "--trace" ? add_syscalls(value) : add_expression(value, events));
    if (selected_.size() > before) latest = before;
  }
  if (selected_.empty() && !has_syscall_set_) {
    selected_.push_back(usual);
  } else if (!usual.filter.empty() || !usual.shows.empty()) {
    return error("--filter and --show apply to the -e before them, so put them after one");
  }
  for (Selected& one : selected_) {
    one.predicate.on_return = one.probe.on_return;
    if (!one.filter.empty()) one.predicate.filter = TRY(ir::parse_filter(one.filter));
    for (const std::string& show : one.shows) one.predicate.shows.push_back(TRY(ir::parse_filter(show)));
  }
  for (const std::string& list : exclusions_) {
    for (Probe& probe : TRY(parse_probes(list))) {
      if (probe.kind == ProbeKind::tracepoint || probe.kind == ProbeKind::usdt ||
          probe.kind == ProbeKind::pmu)
        return error("--exclude takes functions and system calls, not '{}'", probe.text);
      excluded_.push_back(std::move(probe));
    }
  }
  return {};
}

Result<void> TraceProbes::resolve(TraceRequest& request, RunningKernel& kernel) const {
  CallRequest& calls = request.calls;
  for (const Selected& one : selected_) {
    // Here a system call comes before a counter.
    const bool is_syscall =
        one.probe.kind == ProbeKind::bare && one.probe.modifiers.empty() && match_syscalls(one.probe.name);
    const Probe probe = is_syscall
                            ? syscall_probe(one.probe.name)
                            : TRY(resolve_bare_name(one.probe, kernel, calls.scope, request.launch.path));
    if (probe.kind != one.probe.kind && !is_syscall)
      tell_user(fmt::format("Note: taking {} for {}", one.probe.text, probe.text));
    if (probe.kind == ProbeKind::syscall) {
      request.syscalls.push_back(probe);
      request.syscall_predicates.push_back(one.predicate);
    } else {
      calls.include.push_back(probe);
      calls.predicates.push_back(one.predicate);
    }
  }
  request.has_syscalls = has_syscall_set_ || !request.syscalls.empty();
  for (const Probe& probe : excluded_) {
    const bool is_syscall =
        probe.kind == ProbeKind::syscall || (probe.kind == ProbeKind::bare && match_syscalls(probe.name));
    if (is_syscall) request.excluded_syscalls.push_back(probe);
    if (probe.kind != ProbeKind::syscall && (!is_syscall || !request.has_syscalls))
      calls.exclude.push_back(probe);
    if (!is_syscall && calls.include.empty())
      return error("--exclude: '{}' is no system call, and no function is traced", probe.text);
  }
  return {};
}

}  // namespace sonde
