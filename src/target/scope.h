// Whose events a run takes.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/result.h"

namespace sonde {

// With nothing set, it is the launched command. Otherwise a command only times the run.
struct Scope {
  std::vector<pid_t> processes;
  std::vector<pid_t> threads;
  std::vector<int> cpus;  // Everything that runs on these,
  std::string cgroup;     // or only what is within this,
  std::string name;       // or only the processes that are called this.
  bool inherits = true;   // Whether tasks bring in their new threads and children.
  // Whether the processes bring in the descendants that they already have, and the run lasts until the last
  // descendant has ended.
  bool takes_descendants = false;

  bool is_command() const { return processes.empty() && threads.empty() && cpus.empty(); }
};

// The descendants that the scope's processes have now, whether or not it takes them. sonde is not among them.
std::vector<pid_t> present_descendants(const Scope& scope);

// The processes that are now in a scope of a cgroup or a name. Their objects stand for those of later ones.
std::vector<pid_t> processes_in_wide_scope(const Scope& scope);

// What an engine attaches to, which it should ask for at the last moment. These fail if one of the scope's
// own processes has ended. A descendant may end at any time, and that is no error.
Result<std::vector<pid_t>> processes_to_join(const Scope& scope);
// The threads of those processes, and the scope's own threads.
Result<std::vector<pid_t>> threads_to_join(const Scope& scope);

}  // namespace sonde
