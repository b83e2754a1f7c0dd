#include "capture/checkup.h"

#include "capture/calls/profile_run.h"
#include "engine/bpf/attach.h"
#include "engine/ftrace/named_probes.h"
#include "kernel/trials.h"
#include "probe/named/code.h"
#include "target/cgroup.h"

namespace sonde {
namespace {

// The trial counts a call that every program makes once, in a program that every system has.
Result<void> try_hooks(RunningKernel& kernel, StopSignals& signals) {
  ProfileRequest request{
      {.include = TRY(parse_probes("user:libc:__libc_start_main")), .engine = EngineChoice::hooks},
      {TRY(find_command("true")), {"true"}}};
  request.launch.keep_output = true;
  const ProfileRun run = TRY(run_profile(request, kernel, signals));
  if (!combined_totals(run.profile).empty()) return {};
  const RunFacts& facts = run.profile.run;
  if (!facts.notes.empty()) return Error{facts.notes.front()};
  return Error{!run.errors.empty() ? run.errors.front() : "a hooked call was not counted"};
}

// The root has a controller even where no other cgroup does.
Result<void> try_cgroups() {
  const Fd root = TRY(open_cgroup("/"));
  for (const std::string& name : names_in_folder(path_of(root))) {
    if (const Result<Fd> child = open_cgroup(name)) return trials::cgroup_counters(*child);
  }
  return trials::cgroup_counters(root);
}

Result<void> try_bulk(RunningKernel& kernel, bool of_programs) {
  TRY(trials::bpf_programs());
  bpf::Attachments attachments{kernel.pmus()};
  if ((of_programs ? attachments.hook_for_programs() : attachments.hook_for_kernel_functions()) !=
      bpf::Hook::probe)
    return {};
  return error("it needs {}", of_programs ? "Linux 6.10 and CONFIG_UPROBES" : "CONFIG_FPROBE");
}

template <typename T>
Result<void> outcome_of(const Result<T>& result) {
  return result ? Result<void>{} : result.error();
}

}  // namespace

Result<std::vector<Check>> check_facilities() {
  StopSignals signals = TRY(StopSignals::install());
  RunningKernel kernel;
  std::vector<Check> checks;
  const auto check = [&](std::string_view key, std::string_view title, std::string_view affects,
                         const auto& trial) -> Check& {
    const Result<void> outcome = trial();
    return checks.emplace_back(
        Check{key, title, affects, static_cast<bool>(outcome), outcome ? "" : outcome.error().message});
  };
  const auto named_probes = [&](bool in_program) -> Result<void> {
    return check_can_add(*TRY(kernel.tracefs()), in_program);
  };

  check("hooks", "Hooks inside a launched command", "profile; stat -e user:...",
        [&] { return try_hooks(kernel, signals); });
  check("software_counters", "Software counters", "stat, for counters and tracepoints",
        trials::software_counters);
  check("hardware_counters", "Hardware counters", "stat -e cycles and the like",
        [&] { return trials::hardware_counters(kernel.pmus()); });
  check("kernel_mode_counters", "Counting in kernel mode", "stat, which can count user mode at most",
        trials::kernel_mode_counters);
  check("system_wide_counters", "Counting a whole system", "stat -a and -C", trials::system_wide_counters);
  check("cgroup_counters", "Counting a cgroup", "stat -G", try_cgroups);
  Check& tracefs = check("tracefs", "tracefs",
                         "list tracepoint, tracers, options and clocks; probe; stat with tracepoints",
                         [&] { return outcome_of(kernel.tracepoints()); });
  if (const Result<Tracefs*> opened = kernel.tracefs(); tracefs.works && opened)
    tracefs.detail =
        (*opened)->is_private() ? "not mounted, so sonde mounts it for itself alone" : (*opened)->root();
  check("tracepoints", "Tracepoints", "stat -e SUBSYSTEM:EVENT", [&] { return trials::tracepoints(kernel); });
  check("syscall_tracepoints", "Tracepoints for each system call",
        "stat -e syscalls:...; --filter, for a system call's arguments by name",
        [&] { return trials::syscall_tracepoints(kernel); });
  check("kprobes", "Kernel probes", "stat, profile and probe, for kernel functions", [&]() -> Result<void> {
    TRY(trials::kprobes(kernel.pmus()));
    return named_probes(false);
  });
  check("uprobes", "Program probes",
        "probe -x; stat and profile, for markers and for programs that are running or cannot be hooked",
        [&]() -> Result<void> {
          TRY(trials::uprobes(kernel.pmus()));
          return named_probes(true);
        });
  check("kernel_symbols", "Kernel symbols", "every command, for kernel functions",
        [&] { return outcome_of(kernel.symbols()); });
  check("kernel_addresses", "Kernel addresses", "stat, profile, trace and probe, for most kernel functions",
        [&] { return trials::kernel_addresses(kernel); });
  check("btf", "Kernel types (BTF)",
        "stat, profile and trace, for all that needs BPF; list -v kernel:...; probe, for arguments by name",
        [&] { return outcome_of(kernel.types()); });
  check("module_btf", "Modules' types (BTF)", "list -v kernel:...; probe, for a module's arguments by name",
        [&] { return trials::module_types(kernel); });
  check("kernel_dwarf", "Kernel DWARF",
        "probe, for the kernel's source lines, local variables and inlined copies",
        [&]() -> Result<void> { return outcome_of(TRY(named::kernel_code(kernel, {}))->debug_info()); });
  check(
      "bpf", "BPF programs",
      "stat, profile and trace, for system calls, kernel functions, markers and programs that are running or "
      "cannot be hooked",
      trials::bpf_programs);
  check("kprobe_multi", "Kernel probes in bulk",
        "stat, profile and trace, which start and end slowly with many kernel functions",
        [&] { return try_bulk(kernel, false); });
  check("uprobe_multi", "Program probes in bulk",
        "stat, profile and trace, which start and end slowly with many functions of a running program",
        [&] { return try_bulk(kernel, true); });
  check("function_tracer", "Function tracer", "ftrace -p function",
        [&] { return trials::tracer(kernel, "function", "CONFIG_FUNCTION_TRACER"); });
  check("function_graph", "Function graph tracer", "graph, of the kernel; ftrace -p function_graph",
        [&] { return trials::tracer(kernel, "function_graph", "CONFIG_FUNCTION_GRAPH_TRACER"); });
  check("ptrace", "ptrace", "trace, for system calls without BPF; hooks in static, musl and Go programs",
        trials::ptrace);
  check("joining", "ptrace of running processes", "hooks with -p and -t", trials::ptrace_of_others);
  return checks;
}

}  // namespace sonde
