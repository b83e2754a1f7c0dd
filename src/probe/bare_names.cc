#include "probe/bare_names.h"

#include <algorithm>

#include "base/text.h"
#include "probe/events.h"
#include "probe/kernel_functions.h"
#include "probe/program_objects.h"
#include "target/process.h"

namespace sonde {
namespace {

Probe spelled_as(Probe probe, ProbeKind kind, std::string_view prefix) {
  probe.kind = kind;
  probe.text = fmt::format("{}:{}{}{}{}", prefix, probe.name, probe.on_return ? "%return" : "",
                           probe.modifiers.empty() ? "" : ":", probe.modifiers);
  return probe;
}

Probe as_tracepoints(Probe probe, const std::vector<Tracepoint>& found) {
  const Tracepoint& first = found.front();
  if (!glob_matches(probe.name, first.name)) {
    probe.scope = std::exchange(probe.name, "*");
  } else {
    probe.scope = std::ranges::count(found, first.system, &Tracepoint::system) == std::ssize(found)
                      ? first.system
                      : "*";
  }
  const std::string system = probe.scope;
  return spelled_as(std::move(probe), ProbeKind::tracepoint, system);
}

bool is_syscall_tracepoint(std::string_view name) {
  return name.starts_with("sys_enter_") || name.starts_with("sys_exit_");
}

bool is_known_mistake(RunningKernel& kernel, const std::string& name) {
  const Result<KernelSymbols*> symbols = kernel.symbols();
  const std::vector<std::string> counters = near_matches(name, counter_names(kernel.pmus()));
  const bool misspelt_counter = std::ranges::any_of(
      counters, [&](const std::string& near) { return near.find(name) == std::string::npos; });
  return is_syscall_tracepoint(name) || misspelt_counter || name.starts_with('%') ||
         (name.find('-') != std::string::npos && name.find("operator") == std::string::npos) ||
         (symbols && !kernel_successors(**symbols, name).empty());
}

bool target_has_function(const Scope& scope, const std::string& program, const std::string& pattern) {
  bool found = false;
  if (scope.is_command())
    for_each_startup_object(program, [&](const ProgramObject& object) {
      found = has_own_function(object, pattern);
      return !found;
    });
  const Result<std::vector<pid_t>> joined = processes_to_join(scope);
  std::vector<pid_t> ids = joined ? *joined : std::vector<pid_t>{};
  ids.insert(ids.end(), scope.threads.begin(), scope.threads.end());
  for (const pid_t pid : processes_in_wide_scope(scope)) ids.push_back(pid);
  // Many processes share their files, and each file is read once.
  std::vector<CodeMapping> tried;
  for (const pid_t id : ids) {
    const Result<pid_t> pid = process_of_thread(id);
    const Result<FileView> view = pid ? FileView::of_process(*pid) : pid.error();
    for (size_t i = 0; view && !found && i < view->loaded().size(); ++i) {
      const CodeMapping& loaded = view->loaded()[i];
      if (std::ranges::any_of(tried, [&](const CodeMapping& other) { return loaded.has_same_file(other); }))
        continue;
      tried.push_back(loaded);
      const Result<ProgramObject> object = read_loaded_object(loaded, *view);
      found = object && has_own_function(*object, pattern);
    }
  }
  return found;
}

}  // namespace

Result<Probe> resolve_function_name(const Probe& probe, RunningKernel& kernel, const Scope& scope,
                                    const std::string& program) {
  if (target_has_function(scope, program, probe.name)) return spelled_as(probe, ProbeKind::user, "user");
  if (const Result<KernelSymbols*> symbols = kernel.symbols();
      symbols && !match_kernel_functions(**symbols, probe.name).empty())
    return spelled_as(probe, ProbeKind::kernel, "kernel");
  if (scope.cpus.empty() && !is_known_mistake(kernel, probe.name))
    return spelled_as(probe, ProbeKind::user, "user");
  return error("{} (a program's function is user:{}{})", no_such_name(kernel, probe.name).message,
               scope.is_command() ? "" : "OBJECT:", probe.name);
}

Result<Probe> resolve_bare_name(Probe probe, RunningKernel& kernel, const Scope& scope,
                                const std::string& program) {
  if (probe.kind != ProbeKind::bare) return probe;
  if (!probe.on_return && match_counters(kernel.pmus(), probe)) return probe;
  const bool may_be_call = probe.modifiers.empty();
  if (may_be_call && match_syscalls(probe.name)) return spelled_as(probe, ProbeKind::syscall, "syscall");
  if (const std::vector<Tracepoint> found = tracepoints_called(kernel, probe.name);
      !found.empty() && !probe.on_return)
    return as_tracepoints(probe, found);
  if (!may_be_call) return match_counters(kernel.pmus(), probe).error();
  return resolve_function_name(probe, kernel, scope, program);
}

Result<Probe> resolve_call_name(Probe probe, RunningKernel& kernel, const Scope& scope,
                                const std::string& program) {
  if (probe.kind != ProbeKind::bare) return probe;
  const std::string typed = probe.text;
  const bool is_own = has_wildcard(probe.name) && target_has_function(scope, program, probe.name);
  if (!is_own && match_syscalls(probe.name)) return spelled_as(probe, ProbeKind::syscall, "syscall");
  Probe settled = is_own ? spelled_as(probe, ProbeKind::user, "user")
                         : TRY(resolve_function_name(probe, kernel, scope, program));
  if (settled.kind == ProbeKind::user) settled.text = typed;
  return settled;
}

Error no_such_name(RunningKernel& kernel, const std::string& name) {
  if (name.starts_with('%')) return match_syscalls(name).error();
  if (is_syscall_tracepoint(name)) {
    if (const auto found = match_tracepoints(kernel, "syscalls", name); !found) return found.error();
  }
  const Result<KernelSymbols*> symbols = kernel.symbols();
  std::vector<std::string> near;
  for (const std::string& call : syscalls_behind(name)) near.push_back("syscall:" + call);
  if (near.empty() && symbols && !kernel_successors(**symbols, name).empty())
    return Error{no_kernel_function(**symbols, name)};

  std::vector<std::string> names = counter_names(kernel.pmus());
  for (const Syscall& call : syscalls()) names.emplace_back(call.name);
  const Result<std::vector<Tracepoint>*> tracepoints = kernel.tracepoints();
  for (size_t i = 0; tracepoints && i < (*tracepoints)->size(); ++i) {
    names.push_back((**tracepoints)[i].name);
    names.push_back((**tracepoints)[i].system);
  }
  if (near.empty()) near = near_matches(name, names);
  for (size_t i = 0; near.empty() && symbols && i < (*symbols)->functions().size(); ++i)
    names.emplace_back((*symbols)->functions()[i].name);
  if (near.empty()) near = near_matches(name, names);
  return error("no counter, system call, tracepoint or kernel function matches '{}'{}{}", name,
               did_you_mean(near),
               tracepoints ? "" : fmt::format(" (tracepoints are unknown: {})", tracepoints.error().message));
}

}  // namespace sonde
