// Traces system calls from the kernel's tracepoints. The target never waits.
#pragma once

#include "ir/records/syscall_capture.h"
#include "kernel/running_kernel.h"
#include "target/scope.h"

namespace sonde::bpf {

// An error has an os_code if BPF is unavailable.
Result<std::unique_ptr<ir::SyscallTracer>> make_syscall_tracer(const ir::SyscallSelection& selection,
                                                               const Scope& scope, size_t ring_bytes,
                                                               RunningKernel& kernel);

}  // namespace sonde::bpf
