// Which process a handler is running in.
//
// Asking the kernel for ids would cost a handler more than all else that it does, so it takes them from its
// thread's state. A forked child notices by itself that they are stale (thread.h). A child of vfork does not,
// since it runs on its parent's state. So the agent watches the system calls that make processes.
#pragma once

#include <optional>

#include "agent/calls/thread.h"

namespace sonde::agent {

// Called before the program makes a fork, vfork, clone or clone3. Returns the result if the agent has made
// the call itself, which it does to tell sonde of the child at once.
std::optional<long> before_fork_call(long number, const long* arguments);

int64_t find_present_ids(Thread& thread);

// The ids of whoever is running on this state, as ir::Input::ids has them. The thread must have a record.
inline int64_t present_ids(Thread& thread) {
  return thread.shortcuts.ids != 0 ? thread.shortcuts.ids : find_present_ids(thread);
}

// Tells sonde that the process is about to exit, if it wants to hear of that.
void report_exit();

}  // namespace sonde::agent
