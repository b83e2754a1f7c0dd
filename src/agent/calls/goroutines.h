// What the agent does for Go, whose functions are counted and never timed.
//
// A goroutine's stack has no room for the agent, and the runtime walks and moves it. So Go's stubs count in
// line without touching the stack, and come here on one of the agent's own. A profile's times come from
// samples alone, as if every function were throttled from its first call.
#pragma once

#include "agent/process.h"

namespace sonde::agent {

// Call it before any stub of Go's can run.
bool open_go_stacks();

// Go's runtime makes threads without a C library, and their control blocks do not hold their own addresses as
// the stubs expect. The word is unused, so this fills it in.
void adopt_go_thread();

// A goroutine may have been preempted between two instructions that a patch has since overwritten. No scan of
// the threads' stacks would find it, so it is sent to the stub as it is resumed.
void resume_goroutine(uintptr_t& pc);

}  // namespace sonde::agent
