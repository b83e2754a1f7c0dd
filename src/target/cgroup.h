#pragma once

#include "base/fd.h"

namespace sonde {

enum class Hierarchy { of_perf_events, unified };

// Opens a cgroup's folder, given its path within the hierarchy or its whole path.
Result<Fd> open_cgroup(const std::string& name, Hierarchy which = Hierarchy::of_perf_events);

// Returns the processes in a cgroup of the unified hierarchy, and in all the cgroups beneath it.
std::vector<pid_t> processes_in_cgroup(const std::string& name);

}  // namespace sonde
