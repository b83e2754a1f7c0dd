// A thread that ptrace has let go makes its interrupted system call again, but only once it has a CPU.
#pragma once

#include <sys/types.h>

#include <span>

namespace sonde {

// Returns once each thread of these processes has blocked or has run for a moment, or after a second.
void await_resumed_threads(std::span<const pid_t> processes);

}  // namespace sonde
