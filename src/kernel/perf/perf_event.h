// perf_event_open, and perf's modifiers.
#pragma once

#include <linux/perf_event.h>
#include <sys/types.h>

#include <cerrno>

#include "base/fd.h"
#include "kernel/perf/counters.h"

namespace sonde {

// Whom an event follows: a thread on any CPU, everything on one CPU, or a cgroup on one CPU.
struct PerfTarget {
  pid_t thread = -1;
  int cpu = -1;
  int cgroup = -1;  // A descriptor of its folder.
};

// The attributes of an event that starts disabled and has no other options.
perf_event_attr attributes_for(uint32_t type, uint64_t config);
perf_event_attr attributes_for(const Counter& counter);

// Applies letters such as the "u" of cycles:u, and refuses those that only sampling has a use for.
Result<void> apply_counting_modifiers(std::string_view letters, perf_event_attr& attributes);

// The error holds only the errno, since the caller knows better what to say.
Result<Fd> open_perf_event(const perf_event_attr& attributes, const PerfTarget& target, int group = -1);

inline bool is_denial(int code) { return code == EACCES || code == EPERM; }
// Whether perf_event_open meant that this machine has no such counter.
bool means_not_supported(int code);

// Whether this process can count its own user code with it.
bool can_count(const Counter& counter);

}  // namespace sonde
