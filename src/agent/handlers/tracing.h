// Sends a trace's records to sonde.
#pragma once

#include "agent/calls/thread.h"
#include "agent/system/connection.h"

namespace sonde::agent {

// Maps the ring that all of a run's processes share.
bool start_tracing(Connection& sonde);

// Sends a call's start. `frame` has just been opened for the call, or is null if its end will not be seen.
void send_call_start(Thread& thread, const Handler& handler, const Registers& registers, Frame* frame,
                     bool is_tentative);

// Sends the call's stack if it is new, and otherwise counts it.
void count_stack(Thread& thread, const Handler& handler, const Registers& registers);

// Sends the end of a call whose start was sent. `returning` is null if the call ended without returning.
void send_call_end(Thread& thread, Frame& frame, const Registers* returning, bool has_passed);

}  // namespace sonde::agent
