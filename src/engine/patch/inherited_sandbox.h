// The seccomp filters that sonde itself runs under, which the command inherits.
//
// Such filters cannot be read, and may kill for a system call that sonde never makes and its agent does. So
// each such call is tried in a throwaway child, and the agent is given a filter that forbids the fatal ones.
#pragma once

#include <string>

namespace sonde::patch {

// Returns that filter as text, in the form of agent/shared/protocol.h. Empty if no call is fatal.
std::string describe_inherited_sandbox();

}  // namespace sonde::patch
