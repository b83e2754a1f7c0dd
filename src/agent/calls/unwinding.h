// Keeps an injected agent's thunks out of the sight of unwinders.
//
// A preloaded agent is a library, so unwinders find the table for its thunks by themselves. An injected one
// is not. It could answer their look-ups, but only as long as it is hooked, and an exception that had been
// planned through a thunk would miss its handler once the keeper had removed that thunk. So each look-up
// first puts the thread's real return addresses back. They are redirected again when C++ or Rust catches the
// exception, or when _Unwind_Backtrace returns. The agent cannot tell when any other unwinder has finished,
// so the calls whose thunks it has hidden are ended by the thread's next event.
#pragma once

#include "agent/calls/thread.h"

namespace sonde::agent {

struct HiddenThunks {
  int64_t count = 0;
  Frame* outermost = nullptr;
};
HiddenThunks hide_thunks(Thread& thread, const Registers& registers);
// The calls that an exception has ended, or the end of their thread, have not missed their returns.
void end_exception(Thread& thread);
// A backtrace shows again only the thunks that it has hidden, since it may have interrupted an exception.
void begin_backtrace(Thread& thread, const Registers& registers);
void end_backtrace(Thread& thread, uintptr_t slot);
// Ends the calls that a caught exception has skipped, and redirects the returns of the others again.
void show_thunks(Thread& thread, const Registers& catching);
// An unwinder that a timed function has jumped to, and that has no name, reads its return address before its
// first look-up. The table for that thunk reads the slot again, so the thunk must be back there when it is
// looked up.
void show_thunk_at(Thread& thread, uintptr_t address);

// libgcc's struct dwarf_eh_bases.
struct UnwindBases {
  uintptr_t text;
  uintptr_t data;
  uintptr_t function;
};
// Answers _Unwind_Find_FDE for an address of the agent's or in a stub, and returns zero for any other. An
// unwinder meets one in a signal handler, or if the agent has lost track of a thunk.
uintptr_t find_unwind_entry(uintptr_t address, UnwindBases& bases);

// Puts back the return addresses of the calls that are parked at this stack pointer, for good.
void remove_parked_thunks(uintptr_t stack_pointer);
// Puts back the return address of every call in progress that the agent knows of, for good.
void remove_all_thunks();

}  // namespace sonde::agent
