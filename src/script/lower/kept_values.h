// The values of @entry that a hook keeps with its call.
//
// A row of a table costs a dozen atomic instructions to insert, and as many to erase. But a hook already has
// a frame for each call in progress, with room for a few numbers that no other thread can see.
#pragma once

#include "script/compile/tree.h"

namespace sonde::script {

// For the slot of each such global, which of the frame's numbers holds it.
using KeptValues = std::map<uint32_t, uint32_t>;

// A probe's values are kept if they are all numbers, and if each of its functions has that many left of
// `room`.
KeptValues choose_kept_values(const Program& program, uint32_t room);

}  // namespace sonde::script
