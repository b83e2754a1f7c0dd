// Thunks: how a hooked call comes back to the agent before it returns.
//
// Each distinct return address gets a thunk of its own, for good. The thunk calls the function, runs
// the leave routine and returns to that address. No state belongs to a single call, so a call may
// return never (longjmp), twice (setjmp), on another thread or from a copied stack (coroutines), and
// it still goes to the right place.
#pragma once

#include "agent/offsets_x86_64.h"
#include "agent/process.h"

namespace sonde::agent {

extern "C" char sonde_thunks[];

// Fills the thunk area from the agent's own file.
bool map_thunks(int agent_file);

inline bool is_thunk(uintptr_t address) { return address - address_of(sonde_thunks) < THUNK_AREA_SIZE; }

// Where the thunk that contains `address` returns to.
uintptr_t real_return_address(uintptr_t address);

// The thunk for a return address. Zero, with the loss counted, if the call must be left alone.
uintptr_t thunk_for(uintptr_t return_address);

}  // namespace sonde::agent
