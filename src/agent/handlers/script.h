// Runs a script's handlers at hooks. Each is a transaction on the tables that the run's processes share.
#pragma once

#include "agent/calls/thread.h"
#include "agent/system/connection.h"

namespace sonde::agent {

// The size of the event buffer in which a thread keeps all that a handler works with.
size_t script_buffer_size();

// Maps the script's tables.
bool start_script(Connection& sonde);

// These stand in for the hooks' usual work at the entry and the return of a function that has a .return
// probe.
void enter_with_script(Registers& registers);
void leave_with_script(Registers& registers);

// The calls that have led to this tail call will not be seen to return, and are taken to end now.
void end_calls_with_script(Thread& thread, const Registers& registers);

// The thread is jumping to this stack pointer, and so may be leaving a handler that a signal has interrupted.
void abandon_handlers(Thread& thread, uintptr_t stack_pointer);

}  // namespace sonde::agent
