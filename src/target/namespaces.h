// Translates thread ids and times from a process that is in other namespaces than sonde's.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace sonde {

// Returns sonde's id for the thread of process `pid` that knows itself as `own_id`, or `own_id` if no such
// thread is found.
pid_t outer_thread_id(pid_t pid, pid_t own_id);

// Returns how far the process's CLOCK_MONOTONIC is ahead of KernelClock. That is unknown once the process has
// made a time namespace for its children, since /proc then shows only theirs.
std::optional<int64_t> time_namespace_offset_ns(pid_t pid);

}  // namespace sonde
