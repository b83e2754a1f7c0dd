// Running processes and their threads.
//
// /proc may have been mounted for an outer PID namespace, and then numbers tasks differently from sonde's
// system calls. Every pid_t here is of sonde's own namespace. A pidfd's fdinfo translates outwards, and the
// NSpid line of a task's status translates back, so a path under /proc should come from proc_folder().
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/fd.h"
#include "target/task_stat.h"

namespace sonde {

// Returns the words after a label such as "NSpid:" in a file of /proc.
std::vector<std::string> values_of(const std::string& path, std::string_view label);
// Does the same in the text of a file that has been read.
std::vector<std::string> values_in(std::string_view text, std::string_view label);
// Returns the first of those words as a number, or `otherwise` if it is none.
uint64_t number_in(std::string_view text, std::string_view label, int base = 10, uint64_t otherwise = 0);

// Returns a pidfd, which is readable once the process has ended. It is not open if there is no such process.
Fd watch_process(pid_t pid);
bool has_ended(const Fd& watch);

// PTRACE_INTERRUPT would cut such a task's core file short.
bool is_dumping_core(const std::string& folder);

// Only in the initial PID namespace do sonde and the kernel's tracers know a task by the same number.
bool in_initial_pid_namespace();

// Returns the process's folder under /proc. The folder does not exist if the process does not.
std::string proc_folder(pid_t pid);

// Returns the path by which sonde reaches the process's root folder, or nothing if it cannot.
std::string root_of(pid_t pid);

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

// Returns the thread that has this folder under /proc, unless it has gone.
std::optional<Thread> thread_in(const std::string& folder);
std::vector<Thread> threads_of(pid_t pid);
// This is quicker, since it reads no names.
std::vector<pid_t> thread_ids_of(pid_t pid);
std::vector<pid_t> threads_with_children(pid_t pid);
std::vector<Thread> all_threads();
Result<Thread> find_thread(pid_t id);

// Returns the parent, the grandparent and so on, stopping short of sonde and of init.
std::vector<pid_t> ancestors_of(pid_t pid);

// Returns the children, their children and so on, each after its parent.
std::vector<pid_t> descendants_of(pid_t pid);

// Returns the processes that were made no earlier than `pid`, to the hundredth of a second.
std::vector<pid_t> processes_since(pid_t pid);

// Returns the time that a process and its descendants have used so far, to the hundredth of a second.
// Descendants that have ended count if their parent waited for them.
CpuTime cpu_time_of_family(pid_t pid);

Result<pid_t> process_of_thread(pid_t id);
std::vector<pid_t> processes_called(std::string_view name);

}  // namespace sonde
