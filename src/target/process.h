// Running processes, by the numbers of sonde's own PID namespace, whichever namespace /proc shows.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/fd.h"

namespace sonde {

// The words after a label such as "NSpid:" in a file of /proc.
std::vector<std::string> values_of(const std::string& path, std::string_view label);
// The same, in the text of a file that has been read.
std::vector<std::string> values_in(std::string_view text, std::string_view label);

// Readable once the process has ended. Not open if it already has.
Fd watch_process(pid_t pid);
bool has_ended(const Fd& watch);

// Only there do sonde and the kernel's tracers know a task by the same number.
bool in_first_pid_namespace();

// Its folder under /proc. The folder does not exist if the process does not.
std::string proc_folder(pid_t pid);

// A thread, and the number that it has among its process's tasks under /proc.
struct Task {
  pid_t id = 0;
  pid_t in_proc = 0;  // Zero if there is no such thread.
};
Task task_of(pid_t pid, pid_t tid);

// Fails, saying why, unless `pid` is a live process and not merely one of its threads.
Result<Fd> join_process(pid_t pid);

struct Thread {
  pid_t id;
  std::string name;
};

std::vector<Thread> threads_of(pid_t pid);
std::vector<Thread> all_threads();
Result<Thread> find_thread(pid_t id);

// Its parent, its grandparent and so on, up to but without sonde.
std::vector<pid_t> ancestors_of(pid_t pid);

// Its children, their children and so on, each after its parent.
std::vector<pid_t> descendants_of(pid_t pid);

struct CpuTime {
  double user_seconds = 0;
  double system_seconds = 0;
};
// What it and its descendants have used so far, to the kernel's hundredth of a second. Those that have ended
// count if their parent waited for them.
CpuTime cpu_time_of_family(pid_t pid);

Result<pid_t> process_of_thread(pid_t id);
std::vector<pid_t> processes_called(std::string_view name);

}  // namespace sonde
