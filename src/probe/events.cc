#include "probe/events.h"

#include <algorithm>

#include "base/text.h"
#include "probe/kernel_functions.h"

namespace sonde {
namespace {

constexpr std::string_view kEnter = "sys_enter_";
constexpr std::string_view kExit = "sys_exit_";

std::vector<Tracepoint> matching(const std::vector<Tracepoint>& all, const std::string& system,
                                 const std::string& name) {
  std::vector<Tracepoint> found;
  std::ranges::copy_if(all, std::back_inserter(found), [&](const Tracepoint& tracepoint) {
    return glob_matches(system, tracepoint.system) && glob_matches(name, tracepoint.name);
  });
  return found;
}

std::vector<std::string> syscall_names() {
  std::vector<std::string> names;
  for (const Syscall& call : syscalls()) names.emplace_back(call.name);
  return names;
}

// For a name such as "sys_enter_send" or "sys_enter_stat", suggests the tracepoints of the real calls.
std::vector<std::string> syscall_successors(std::string_view name) {
  if (!name.starts_with(kEnter) && !name.starts_with(kExit)) return {};
  const bool on_return = name.starts_with(kExit);
  name.remove_prefix(on_return ? kExit.size() : kEnter.size());
  std::vector<std::string> successors;
  std::vector<std::string> calls = syscalls_behind(name);
  calls.emplace_back(name);
  for (const Syscall& call : syscalls()) {
    if (std::ranges::count(calls, call.name) > 0 && kernel_name(call) != name)
      successors.push_back(tracepoint_of(call, on_return).text());
  }
  return successors;
}

std::string how_to_add(RunningKernel& kernel, const std::string& system, std::string name) {
  constexpr std::string_view kReturn = "__return";
  const bool on_return = name.ends_with(kReturn);
  if (on_return) name.resize(name.size() - kReturn.size());
  const std::string point = shell_words(std::vector{name + (on_return ? "%return" : "")});
  if (system != "probe")
    return fmt::format("; add it with: sonde probe -x {} {}", system.substr(system.find('_') + 1), point);
  const Result<KernelSymbols*> symbols = kernel.symbols();
  if (symbols && match_kernel_functions(**symbols, name).empty())
    return ", and " + no_kernel_function(**symbols, name);
  return "; add it with: sonde probe --add " + point;
}

Error no_tracepoint(RunningKernel& kernel, const std::vector<Tracepoint>& all, const std::string& system,
                    const std::string& name) {
  const std::string text = system + ":" + name;
  const std::string missing = fmt::format("no tracepoint matches '{}'", text);
  if (system == "syscalls" && matching(all, system, "*").empty())
    return error("{}: this kernel has none for system calls; it needs CONFIG_FTRACE_SYSCALLS", missing);
  std::vector<std::string> near = syscall_successors(name);
  std::vector<std::string> names;
  std::vector<std::string> systems;
  for (const Tracepoint& tracepoint : all) {
    if (tracepoint.name == name) near.push_back(tracepoint.text());
    if (glob_matches(system, tracepoint.system)) names.push_back(tracepoint.name);
    systems.push_back(tracepoint.system);
  }
  if (near.empty() && (system == "probe" || system.starts_with("probe_")))
    return Error{missing + how_to_add(kernel, system, name)};
  if (near.empty() && system.starts_with("lib")) near.push_back("user:" + text);
  std::string literal = name;
  std::erase(literal, '*');
  if (near.empty()) {
    for (const std::string& other : near_matches(literal, names))
      near.push_back(fmt::format("{}:{}", system, other));
  }
  if (near.empty() && names.empty()) {
    systems.insert(systems.end(), {"kernel", "user", "syscall"});
    for (const std::string& other : near_matches(system, systems))
      near.push_back(fmt::format("{}:{}", other, name));
  }
  return Error{missing + (near.empty() ? "; `sonde list tracepoint` names them all" : did_you_mean(near))};
}

}  // namespace

std::vector<std::string> counter_names(const Pmus& pmus) {
  std::vector<std::string> names;
  for (const Counter& counter : generic_counters()) {
    names.push_back(counter.name);
    if (!counter.alias.empty()) names.push_back(counter.alias);
  }
  for (const Pmus::Event& event : pmus.events()) names.push_back(event.name);
  return names;
}

Result<std::vector<NamedCounters>> match_counters(const Pmus& pmus, const Probe& probe) {
  const bool of_pmu = probe.kind == ProbeKind::pmu;
  if (of_pmu && !has_wildcard(probe.name)) {
    std::vector<Counter> counters = TRY(pmus.counters(probe.scope, probe.name));
    return std::vector{NamedCounters{counters.front().name.empty() ? probe.text : counters.front().name,
                                     std::move(counters)}};
  }
  const std::string suffix = probe.modifiers.empty() ? "" : ":" + probe.modifiers;
  std::vector<NamedCounters> found;
  const auto add_generic = [&](const Counter& generic, const std::string& name) {
    const std::vector<Counter> kinds = pmus.for_each_kind_of_core(generic);
    for (const Counter& counter : kinds)
      found.push_back(
          {kinds.size() == 1 ? name + suffix : fmt::format("{}/{}{}/", counter.core_kind, name, suffix),
           {counter}});
  };
  if (const std::optional<Counter> generic = of_pmu ? std::nullopt : find_generic_counter(probe.name)) {
    add_generic(*generic, probe.name);
    return found;
  }
  for (const Counter& generic : generic_counters()) {
    if (!of_pmu && glob_matches(probe.name, generic.name)) add_generic(generic, generic.name);
  }
  for (const Pmus::Event& event : pmus.events()) {
    if (!glob_matches(probe.name, event.name) || (of_pmu && !glob_matches(probe.scope, event.pmu))) continue;
    const std::string name = has_wildcard(probe.name)
                                 ? fmt::format("{}/{}/{}", event.pmu, event.name, probe.modifiers)
                                 : probe.text;
    if (found.empty() || found.back().name != name) found.push_back({name, {}});
    found.back().counters.push_back(TRY(pmus.counters(event.pmu, event.name)).front());
  }
  if (found.empty())
    return error("no counter matches '{}'{}", probe.text,
                 did_you_mean(near_matches(probe.name, counter_names(pmus))));
  return found;
}

Result<std::vector<const Syscall*>> match_syscalls(const std::string& pattern) {
  const std::optional<uint32_t> in_class = syscall_class(pattern);
  if (!in_class && pattern.starts_with('%'))
    return error("there is no class of system calls called {}; there are {}", pattern,
                 listed(syscall_class_names()));
  std::vector<const Syscall*> found;
  for (const Syscall& call : syscalls()) {
    if (in_class ? (call.classes & *in_class) != 0 : glob_matches(pattern, std::string{call.name}))
      found.push_back(&call);
  }
  if (!found.empty()) return found;
  const std::vector<std::string> behind = syscalls_behind(pattern);
  return error("no system call matches '{}'{}", pattern,
               did_you_mean(behind.empty() ? near_matches(pattern, syscall_names()) : behind));
}

Tracepoint tracepoint_of(const Syscall& call, bool on_return) {
  return {"syscalls", fmt::format("{}{}", on_return ? kExit : kEnter, kernel_name(call))};
}

Result<std::vector<Tracepoint>> match_tracepoints(RunningKernel& kernel, const std::string& system,
                                                  const std::string& name) {
  const Tracepoint exact{system, name};
  const bool plain =
      std::ranges::all_of(system + name, [](char c) { return is_identifier_character(c) || c == '-'; });
  if (plain && TRY(kernel.tracefs())->has(event_file(exact, "id"))) return std::vector{exact};
  const std::vector<Tracepoint>& all = *TRY(kernel.tracepoints());
  std::vector<Tracepoint> found = matching(all, system, name);
  if (found.empty()) return no_tracepoint(kernel, all, system, name);
  return found;
}

std::vector<Tracepoint> tracepoints_called(RunningKernel& kernel, const std::string& pattern) {
  const Result<std::vector<Tracepoint>*> all = kernel.tracepoints();
  if (!all) return {};
  std::vector<Tracepoint> found = matching(**all, "*", pattern);
  return found.empty() ? matching(**all, pattern, "*") : found;
}

}  // namespace sonde
