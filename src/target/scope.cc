#include "target/scope.h"

#include <unistd.h>

#include <algorithm>

#include "target/cgroup.h"
#include "target/process.h"

namespace sonde {

std::vector<pid_t> present_descendants(const Scope& scope) {
  // The scope may hold the shell that started sonde, and sonde must not trace itself.
  std::vector<pid_t> left_out = descendants_of(::getpid());
  left_out.push_back(::getpid());
  for (const pid_t ancestor : ancestors_of(::getpid())) left_out.push_back(ancestor);
  left_out.insert(left_out.end(), scope.processes.begin(), scope.processes.end());

  std::vector<pid_t> found;
  for (const pid_t pid : scope.processes) {
    for (const pid_t descendant : descendants_of(pid)) {
      if (std::ranges::count(left_out, descendant) > 0 || has_ended(watch_process(descendant))) continue;
      found.push_back(descendant);
      left_out.push_back(descendant);
    }
  }
  return found;
}

std::vector<pid_t> processes_in_wide_scope(const Scope& scope) {
  if (!scope.cgroup.empty()) return processes_in_cgroup(scope.cgroup);
  return scope.name.empty() ? std::vector<pid_t>{} : processes_called(scope.name);
}

Result<std::vector<pid_t>> processes_to_join(const Scope& scope) {
  for (const pid_t pid : scope.processes) TRY(join_process(pid));
  std::vector<pid_t> processes = scope.processes;
  if (!scope.takes_descendants) return processes;
  for (const pid_t descendant : present_descendants(scope)) processes.push_back(descendant);
  return processes;
}

Result<std::vector<pid_t>> processes_of(const Scope& scope) {
  std::vector<pid_t> processes = TRY(processes_to_join(scope));
  for (const pid_t thread : scope.threads) {
    const pid_t pid = TRY(process_of_thread(thread));
    if (std::ranges::count(processes, pid) == 0) processes.push_back(pid);
  }
  return processes;
}

Result<std::vector<pid_t>> threads_to_join(const Scope& scope) {
  std::vector<pid_t> threads = scope.threads;
  for (const pid_t pid : TRY(processes_to_join(scope))) {
    for (const Thread& thread : threads_of(pid)) {
      if (std::ranges::count(scope.threads, thread.id) == 0) threads.push_back(thread.id);
    }
  }
  return threads;
}

}  // namespace sonde
