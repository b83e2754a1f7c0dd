// The ranges of memory that may become unreadable with no system call of this process.
//
// A mapped file may be truncated by anyone. So program_memory.h never takes such a page to be readable just
// because it was.
#pragma once

#include "agent/shared/plan.h"

namespace sonde::agent {

// Returns false if there are too many to remember.
bool add_unsteady_range(AddressRange range);

// Forgets those that lie wholly within a range that is being unmapped. Returns whether there were any.
bool remove_unsteady_ranges(AddressRange unmapped);

bool is_unsteady(uintptr_t address);

// Adds the files that the process had mapped before the agent came. Returns false if it cannot, or if the
// process has generated code.
bool add_mapped_files();

}  // namespace sonde::agent
