// The agent's entry into a run, and its exit.
#pragma once

#include <optional>

#include "agent/system/connection.h"

namespace sonde::agent {

// Gets the arena from sonde and opens the agent's tables. The code of a block of thunks lies in `thunks` at
// `offset`. Returns why it failed, if it did.
std::optional<InstallFault> join_run(Connection& sonde, const File& thunks, size_t offset, uintptr_t vdso);

// Unmaps the arena, the plans and every table. No thread may use them any more.
void leave_run();

}  // namespace sonde::agent
