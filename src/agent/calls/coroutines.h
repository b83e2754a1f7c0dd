// Follows a thread from one stack to another.
//
// A coroutine switch leaves calls in progress on the old stack. They must take no time while it is switched
// away, and may be resumed by another thread. So when a thread leaves a stack, its frames are closed, and
// copies are parked in a table under the stack pointer that it leaves. They are opened again, on whichever
// thread, when a switch arrives at that stack pointer.
#pragma once

#include "agent/calls/thread.h"

namespace sonde::agent {

bool open_parked_frames();

// Calls `visit` with the slot of each parked call, and perhaps with slots that are out of date.
void for_each_parked_slot(void (*visit)(uintptr_t slot));

// Forgets the frames that are parked at this stack pointer, once `visit` has been given their slots.
void drop_parked_frames(uintptr_t stack_pointer, void (*visit)(uintptr_t slot));

// The stack pointers are those that the switch saves and loads. The new stack may be a fresh one.
void switch_stacks(Thread& thread, uintptr_t from, uintptr_t to);

// A longjmp or the like is a switch only if it arrives where frames were parked. False if it does not.
bool switch_if_parked(Thread& thread, uintptr_t from, uintptr_t to);

}  // namespace sonde::agent
