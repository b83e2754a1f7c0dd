// What a process in other namespaces than sonde's makes of ids and of time.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace sonde {

// sonde's number for the thread of process `pid` that knows itself as `own_id`. That is `own_id` itself if no
// such thread is found.
pid_t outer_thread_id(pid_t pid, pid_t own_id);

// How far the process's CLOCK_MONOTONIC is ahead of KernelClock. The kernel does not say once the process has
// made a time namespace for its children.
std::optional<int64_t> clock_lead_ns(pid_t pid);

}  // namespace sonde
