// Which kind of probe a name without a prefix is.
#pragma once

#include "kernel/running_kernel.h"
#include "probe/syntax.h"
#include "target/scope.h"

namespace sonde {

// Gives a bare name the first kind that has it: counter, system call, tracepoint or subsystem, function of
// the target, kernel function. The result is spelled in full, except that a counter stays bare. `program` is
// the launched command's. A name that no kind has is taken for a function that the target may yet load,
// unless it looks like a mistake.
Result<Probe> resolve_bare_name(Probe probe, RunningKernel& kernel, const Scope& scope,
                                const std::string& program);

// Does the same among system calls and functions. A wildcard means the target's own functions first.
Result<Probe> resolve_call_name(Probe probe, RunningKernel& kernel, const Scope& scope,
                                const std::string& program);

// Does the same among functions alone.
Result<Probe> resolve_function_name(const Probe& probe, RunningKernel& kernel, const Scope& scope,
                                    const std::string& program);

// Returns an error that suggests near matches among all kinds but programs' functions.
Error no_such_name(RunningKernel& kernel, const std::string& name);

}  // namespace sonde
