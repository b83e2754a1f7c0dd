// The seccomp filters that sonde itself runs under, which the command inherits.
//
// Such filters cannot be read, and may kill for a system call that sonde never makes and its agent does. So
// each such call is tried in a throwaway child, and the agent is given a filter that forbids the fatal ones.
#pragma once

#include <linux/filter.h>

#include <span>
#include <string>
#include <vector>

namespace sonde::patch {

// Returns that filter behind its length, as agent/shared/protocol.h lays it out. Empty if no call is fatal.
std::vector<sock_filter> describe_inherited_sandbox();

// Spells such filters as the agent takes them.
std::string filters_as_text(std::span<const sock_filter> filters);

}  // namespace sonde::patch
