// The call stacks of hooked calls.
#pragma once

#include <span>

#include "agent/calls/thread.h"

namespace sonde::agent {

// Maps the cache of unwind rules.
bool open_unwind_rules();

// Writes the stack's chunk, as ir/core/record.h lays it out. Returns its size, at most kStackWords words.
size_t put_stack(Thread& thread, const Handler& handler, const Registers& registers, int64_t* to,
                 uint64_t hash);

// Writes the hooked address and then that of each call, as far as there is room. Returns how many there are.
size_t list_frames(Thread& thread, const Handler& handler, const Registers& registers, std::span<int64_t> to);

// The hash is equal for equal stacks of one function, in any process of the run. It is never zero.
uint64_t hash_stack(Thread& thread, const Handler& handler, const Registers& registers);

// Empties the cache. Call it after an object has been unloaded.
void forget_unwind_rules();

}  // namespace sonde::agent
