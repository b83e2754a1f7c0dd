#include "kernel/trials.h"
#include "base/process_memory.h"

#include <bpf/bpf.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "kernel/perf/perf_event.h"
#include "kernel/rights.h"
#include "symbols/elf/elf_file.h"

namespace sonde::trials {
namespace {

// The event is never enabled.
Result<void> try_event(perf_event_attr attributes, const PerfTarget& target, PerfAccess access,
                       std::string_view if_missing) {
  attributes.exclude_kernel = attributes.exclude_hv = access == PerfAccess::own_user_code;
  const Result<Fd> event = open_perf_event(attributes, target);
  if (event) return {};
  if (is_denial(event.error().os_code)) return Error{why_perf_is_denied(access)};
  return means_not_supported(event.error().os_code) && !if_missing.empty() ? Error{std::string{if_missing}}
                                                                           : event.error();
}

Result<void> try_software(const PerfTarget& target, PerfAccess access, std::string_view if_missing = {}) {
  return try_event(attributes_for(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS), target, access, if_missing);
}

Result<void> try_probe(const Pmus& pmus, std::string_view pmu, std::string_view option, const char* place,
                       uint64_t offset) {
  const std::optional<uint32_t> type = pmus.type_of(pmu);
  if (!type) return error("this kernel has no {}s; it needs {}", pmu, option);
  perf_event_attr attributes = attributes_for(*type, 0);
  attributes.config1 = reinterpret_cast<uintptr_t>(place);
  attributes.config2 = offset;
  const Result<Fd> event = open_perf_event(attributes, {0});
  if (event) return {};
  return is_denial(event.error().os_code) ? Error{why_denied("run as root")} : event.error();
}

}  // namespace

Result<void> software_counters() { return try_software({0}, PerfAccess::own_user_code); }

Result<void> hardware_counters(const Pmus& pmus) {
  const Counter instructions{{}, {}, CounterKind::hardware, PERF_TYPE_HARDWARE, {PERF_COUNT_HW_INSTRUCTIONS}};
  return try_event(attributes_for(pmus.for_each_kind_of_core(instructions).front()), {0},
                   PerfAccess::own_user_code,
                   "the processor shows no PMU; a virtual machine needs its host to pass one through");
}

Result<void> kernel_mode_counters() { return try_software({0}, PerfAccess::kernel_code); }

Result<void> system_wide_counters() { return try_software({-1, ::sched_getcpu()}, PerfAccess::whole_system); }

Result<void> cgroup_counters(const Fd& cgroup) {
  return try_software({-1, ::sched_getcpu(), cgroup.get()}, PerfAccess::whole_system,
                      "it has no perf_event controller; that needs CONFIG_CGROUP_PERF, and some controller "
                      "turned on in the root's cgroup.subtree_control");
}

Result<void> tracepoints(RunningKernel& kernel) {
  const Tracefs& tracefs = *TRY(kernel.tracefs());
  TRY(kernel.tracepoints());
  return try_event(attributes_for(PERF_TYPE_TRACEPOINT, TRY(tracefs.id_of({"sched", "sched_process_exec"}))),
                   {0}, PerfAccess::kernel_code,
                   "perf events cannot count tracepoints; the kernel needs CONFIG_EVENT_TRACING");
}

Result<void> syscall_tracepoints(RunningKernel& kernel) {
  if (std::ranges::count(*TRY(kernel.tracepoints()), "syscalls", &Tracepoint::system) > 0) return {};
  return error("this kernel has none; it needs CONFIG_FTRACE_SYSCALLS");
}

// Every kernel has iterate_dir, and sonde is not reading a directory now.
Result<void> kprobes(const Pmus& pmus) {
  return try_probe(pmus, "kprobe", "CONFIG_KPROBE_EVENTS", "iterate_dir", 0);
}

// The probe goes on sonde's entry point, which never runs again.
Result<void> uprobes(const Pmus& pmus) {
  constexpr const char* kSelf = "/proc/self/exe";
  const ElfFile self = TRY(ElfFile::open(kSelf));
  return try_probe(pmus, "uprobe", "CONFIG_UPROBE_EVENTS", kSelf,
                   self.file_offset_of(self.entry_point()).value_or(0));
}

Result<void> kernel_addresses(RunningKernel& kernel) {
  if (TRY(kernel.symbols())->has_addresses()) return {};
  return Error{why_addresses_are_hidden()};
}

Result<void> module_types(RunningKernel& kernel) {
  TRY(kernel.types());
  const std::span<const KernelSymbol> functions = TRY(kernel.symbols())->functions();
  const auto in_module = std::ranges::find_if_not(functions, &std::string_view::empty, &KernelSymbol::module);
  const std::vector<std::string> files = names_in_folder("/sys/kernel/btf");
  const auto other = std::ranges::find_if(files, [](const std::string& name) { return name != "vmlinux"; });
  if (in_module != functions.end()) TRY(kernel.types(other != files.end() ? *other : in_module->module));
  return {};
}

Result<void> tracer(RunningKernel& kernel, std::string_view name, std::string_view kernel_option) {
  const Tracefs& tracefs = *TRY(kernel.tracefs());
  const std::string tracers = TRY(tracefs.read("available_tracers"));
  if (std::ranges::count(words_of(tracers), name) == 0)
    return error("this kernel has no {} tracer; it needs {}", name, kernel_option);
  if (read_setting("/proc/sys/kernel/ftrace_enabled") == "0")
    return error("it is switched off; try: sysctl kernel.ftrace_enabled=1");
  TRY(tracefs.open_file("available_filter_functions"));
  return {};
}

Result<void> bpf_programs() {
  const std::array<bpf_insn, 2> return_zero = {
      {{BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, 0}, {BPF_JMP | BPF_EXIT, 0, 0, 0, 0}}};
  const int program = bpf_prog_load(BPF_PROG_TYPE_RAW_TRACEPOINT, "sonde_trial", "Dual MIT/GPL",
                                    return_zero.data(), return_zero.size(), nullptr);
  if (Fd{program}) return {};
  if (is_denial(-program)) return Error{why_denied("run as root, or with CAP_BPF and CAP_PERFMON")};
  return os_error(-program, "the kernel needs CONFIG_BPF_SYSCALL and CONFIG_BPF_EVENTS");
}

Result<void> ptrace() {
  const pid_t child = ::fork();
  if (child == 0) ::_exit(::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) == 0 ? 0 : 1);
  int status = 0;
  if (child < 0 || ::waitpid(child, &status, 0) < 0) return os_error(errno, "cannot start a process");
  if (status == 0) return {};
  if (const std::string scope = read_setting("/proc/sys/kernel/yama/ptrace_scope").value_or("");
      scope == "2" || scope == "3")
    return error("kernel.yama.ptrace_scope is {}; 1 lets a user trace the commands that it launches", scope);
  return error("sonde is itself being traced, or a seccomp filter or security policy forbids it");
}

// Yama lets a process trace its descendants before any others, so a child asks for its parent's memory. That
// takes the same right as ptrace, and does not stop sonde.
Result<void> ptrace_of_others() {
  TRY(ptrace());
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child == 0) {
    pid_t copy = 0;
    ::_exit(read_process(parent, reinterpret_cast<uint64_t>(&parent), &copy, sizeof copy) != 0 ? 0 : 1);
  }
  int status = 0;
  if (child < 0 || ::waitpid(child, &status, 0) < 0) return os_error(errno, "cannot start a process");
  if (status == 0) return {};
  if (read_setting("/proc/sys/kernel/yama/ptrace_scope") == "1")
    return error(
        "kernel.yama.ptrace_scope is 1; 0 lets a user trace all of its own processes, and root may anyway");
  return error("a seccomp filter or security policy forbids it");
}

}  // namespace sonde::trials
