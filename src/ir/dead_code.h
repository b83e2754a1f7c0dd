// Takes out of a handler what it computes and never uses.
#pragma once

#include "ir/program.h"

namespace sonde::ir {

// The first `results` variables count as used. Instructions keep their places: a dead one becomes a jump to
// the next.
void remove_dead_code(Program& program, uint32_t results);

}  // namespace sonde::ir
