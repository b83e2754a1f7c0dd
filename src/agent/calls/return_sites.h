// Thunks: how a hooked call comes back to the agent before it returns.
//
// To see a return, a hook must replace the return address. It cannot keep the real one with the call, because
// a call may return never (longjmp), twice (setjmp), on another thread or from a copied stack (coroutines).
// So each distinct return address gets one permanent thunk, which calls the function, runs the leave routine
// and returns to that address. No state belongs to a single call, so none can go stale.
#pragma once

#include "agent/calls/thunk_area.h"

namespace sonde::agent {

// Call it once the thunk area is open.
bool open_return_sites();

// Where the thunk that contains `address` returns to. Any other address stands for itself, since the keeper
// may have replaced a thunk's just after the caller saw it.
uintptr_t real_return_address(uintptr_t address);

// The thunk for a return address. Zero, with the loss counted, if the call must be left alone.
uintptr_t thunk_for(uintptr_t return_address);

}  // namespace sonde::agent
