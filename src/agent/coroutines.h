// Each ucontext has its own calls in progress, which take no time while it is switched away.
#pragma once

#include "agent/thread.h"

namespace sonde::agent {

// Sets the thread's frames aside until a context resumes with this stack pointer.
void park_frames(Thread& thread, uintptr_t stack_pointer);

// Replaces the thread's frames by those parked for this stack pointer. False if there are none.
bool resume_frames(Thread& thread, uintptr_t stack_pointer);

}  // namespace sonde::agent
