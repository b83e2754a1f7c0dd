// What the agent does just before the program confines itself.
#pragma once

#include <cstdint>

namespace sonde::agent {

// Each takes the arguments of that system call. They use no thread-local storage, which code that makes its
// system calls by itself may not have.
void before_prctl(const uintptr_t* arguments);
void before_seccomp(const uintptr_t* arguments);

}  // namespace sonde::agent
