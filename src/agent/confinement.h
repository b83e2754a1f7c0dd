// What the agent does just before the program confines itself.
#pragma once

#include "agent/system/system.h"

namespace sonde::agent {

// Each takes the arguments of that system call. They use no thread-local storage, which code that makes its
// system calls by itself may not have.
void before_prctl(const uintptr_t* arguments);
void before_seccomp(const uintptr_t* arguments);
// It may be either of those, or any other.
void before_32_bit_system_call(const Registers& registers);

}  // namespace sonde::agent
