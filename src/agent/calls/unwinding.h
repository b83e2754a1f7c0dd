// Keeps an injected agent's thunks out of the sight of unwinders.
//
// A preloaded agent is a library, so unwinders find the table for its thunks by themselves. An injected one
// is not. It could answer their look-ups, but only as long as it is hooked, and an exception that had been
// planned through a thunk would miss its handler once the keeper had removed that thunk. So each look-up
// first puts the thread's real return addresses back, and a C++ handler that catches the exception redirects
// them again. A call whose thunk stays hidden, as after backtrace(), is ended by the thread's next event.
#pragma once

#include "agent/calls/thread.h"

namespace sonde::agent {

void hide_thunks(Thread& thread, const Registers& registers);
void show_thunks(Thread& thread);

// Puts back the return address of every call in progress that the agent knows of, for good.
void remove_all_thunks();

}  // namespace sonde::agent
