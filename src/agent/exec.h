// Carries the agent into the next program.
#pragma once

namespace sonde::agent {

// Makes this execveat call with the agent added, if sonde agrees. Returns if that was not done or
// failed; the program's own call then goes ahead as it was made.
void exec_with_agent(int directory, const char* path, char* const* arguments, char* const* environment,
                     int flags);

}  // namespace sonde::agent
