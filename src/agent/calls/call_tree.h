// Finds and adds a thread's nodes in the arena. Safe against signal handlers that do the same.
#pragma once

#include "agent/process.h"

namespace sonde::agent {

// The offset at which the chunks that any process has taken end.
uint32_t end_of_chunks();

// Each returns an offset in the arena, or zero if there is no room.

// A chunk of cells that are all zero.
uint32_t take_chunk();

// The function's Totals.
uint32_t totals_for(ThreadRecord& record, uint32_t function);

// The child of a node, which is added if need be, unless the tree has reached its limit.
uint32_t child_of(ThreadRecord& record, uint32_t parent, uint32_t function);

// The node that counts one kind of a function's calls, such as kUntimedFunction.
uint32_t side_counter(ThreadRecord& record, uint32_t totals, uint32_t kind);

}  // namespace sonde::agent
