// A thread that ptrace has let go may wait some time for a CPU, and only then makes its interrupted call
// again.
#pragma once

#include <sys/types.h>

#include <span>

namespace sonde {

// Returns once each thread of these processes has blocked or has run for a moment, or after a second.
void await_resumed_threads(std::span<const pid_t> processes);

}  // namespace sonde
