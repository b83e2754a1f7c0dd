// Prepares the agent for a seccomp sandbox, or for the loss of the time-stamp counter.
//
// Once a filter is installed, the agent may be unable to map or grow memory, and must still go on counting.
// So it sees each filter just before the kernel does, and takes then whatever the filter will deny it later.
#pragma once

#include "agent/system/system.h"

namespace sonde::agent {

// Each takes the arguments of its system call. They use no thread-local storage, because code that makes its
// system calls inline may have none.
void before_prctl(const uintptr_t* arguments);
void before_seccomp(const uintptr_t* arguments);
// This call may be prctl, seccomp or any other.
void before_32_bit_system_call(const Registers& registers);

}  // namespace sonde::agent
