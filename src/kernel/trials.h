// Tries the kernel's facilities, on this process alone and without leaving a trace. Each error says why
// the facility does not work, and the cure.
#pragma once

#include "kernel/running_kernel.h"

namespace sonde::trials {

Result<void> software_counters();
Result<void> hardware_counters(const Pmus& pmus);
Result<void> kernel_mode_counters();
Result<void> system_wide_counters();
Result<void> cgroup_counters(const Fd& cgroup);
Result<void> tracepoints(RunningKernel& kernel);
Result<void> syscall_tracepoints(RunningKernel& kernel);
Result<void> kprobes(const Pmus& pmus);
Result<void> uprobes(const Pmus& pmus);
Result<void> kernel_addresses(RunningKernel& kernel);
Result<void> module_types(RunningKernel& kernel);
Result<void> tracer(RunningKernel& kernel, std::string_view name, std::string_view kernel_option);
Result<void> bpf_programs();
Result<void> ptrace();
Result<void> ptrace_of_others();

}  // namespace sonde::trials
