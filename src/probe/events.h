// Probes that name counters, system calls and tracepoints. Each fails if nothing matches.
#pragma once

#include "kernel/running_kernel.h"
#include "probe/syntax.h"
#include "syscall/table.h"

namespace sonde {

// The counters that are added up under one name: one for each instance of a PMU.
struct NamedCounters {
  std::string name;
  std::vector<Counter> counters;
};

// Matches a bare name or a PMU's terms. The error's os_code is ENODEV if the machine lacks the PMU.
Result<std::vector<NamedCounters>> match_counters(const Pmus& pmus, const Probe& probe);

// `pattern` is a glob, or a class such as %network.
Result<std::vector<const Syscall*>> match_syscalls(const std::string& pattern);

// Returns the tracepoint that fires as the call begins, or as it returns.
Tracepoint tracepoint_of(const Syscall& call, bool on_return);

Result<std::vector<Tracepoint>> match_tracepoints(RunningKernel& kernel, const std::string& system,
                                                  const std::string& name);

// Returns the tracepoints of this name in any subsystem, or else all in the subsystem of this name, or none.
std::vector<Tracepoint> tracepoints_called(RunningKernel& kernel, const std::string& pattern);

std::vector<std::string> counter_names(const Pmus& pmus);

}  // namespace sonde
