// Whose events a run takes.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/result.h"

namespace sonde {

// With nothing set, the scope is the launched command. Otherwise a command only sets the length of the run.
struct Scope {
  std::vector<pid_t> processes;
  std::vector<pid_t> threads;
  std::vector<int> cpus;  // Takes everything that runs on these CPUs.
  std::string cgroup;     // Narrows `cpus` to the tasks in this cgroup.
  std::string name;       // Narrows `cpus` to the processes of this name.
  bool inherits = true;   // Whether tasks bring in their new threads and children.
  // Whether the processes bring in the descendants that they already have, and the run lasts until the last
  // descendant has ended.
  bool takes_descendants = false;

  bool is_command() const { return processes.empty() && threads.empty() && cpus.empty(); }
};

// Returns the present descendants of the scope's processes, other than sonde, whether or not it takes them.
std::vector<pid_t> present_descendants(const Scope& scope);

// Returns the processes that the scope's cgroup or name matches now. Later ones are taken to be like them.
std::vector<pid_t> processes_in_wide_scope(const Scope& scope);

// These return what an engine attaches to, and should be called at the last moment. They fail if one of the
// scope's own processes has ended. A descendant may end at any time, and that is no error.
Result<std::vector<pid_t>> processes_to_join(const Scope& scope);
// Returns those and the processes of the scope's threads.
Result<std::vector<pid_t>> processes_of(const Scope& scope);
// Returns the threads of processes_to_join(), and the scope's own threads.
Result<std::vector<pid_t>> threads_to_join(const Scope& scope);

}  // namespace sonde
