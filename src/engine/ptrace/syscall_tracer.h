// Traces system calls without privilege, by stopping the target at each.
//
// The tracer is a process of its own. Under a seccomp filter, a call that finds no tracer fails, so that
// process stays for as long as the target does, however sonde ends.
#pragma once

#include "ir/records/syscall_capture.h"
#include "target/scope.h"

namespace sonde::ptrace {

// The scope is a command, processes or threads.
// With `keeps_in_step`, the target waits for each line to be printed.
Result<std::unique_ptr<ir::SyscallTracer>> make_syscall_tracer(const ir::SyscallSelection& selection,
                                                               const Scope& scope, size_t ring_bytes,
                                                               bool keeps_in_step);

}  // namespace sonde::ptrace
