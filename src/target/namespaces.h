// Translates thread ids and times from, and reaches, a process that is in other namespaces than sonde's.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

#include "base/fd.h"

namespace sonde {

// Returns sonde's id for the thread of process `pid` that knows itself as `own_id`, or `own_id` if no such
// thread is found.
pid_t outer_thread_id(pid_t pid, pid_t own_id);

// Returns how far the process's CLOCK_MONOTONIC is ahead of KernelClock. That is unknown once the process has
// made a time namespace for its children, since /proc then shows only theirs.
std::optional<int64_t> time_namespace_offset_ns(pid_t pid);

// Whether the process is in sonde's own namespace of a kind, such as "net".
bool shares_namespace(pid_t pid, std::string_view kind);

// Returns a Unix socket that belongs to the process's network namespace. An abstract address is known only
// within one such namespace.
Result<Fd> socket_in_network_of(pid_t pid, int type);

}  // namespace sonde
