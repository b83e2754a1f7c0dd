#pragma once

#include "symbols/dwarf/entries.h"
#include "symbols/types/value.h"

namespace sonde::dwarf {

// An instruction, and what is needed to find its function's frame.
struct FramePoint {
  uint64_t address;
  Dwarf_Die function;  // The out-of-line one.
  std::vector<Dwarf_CFI*> tables;
};

// Fails with words that follow the variable's name, such as "is optimised out here".
Result<Place> place_of(Dwarf_Die& variable, const FramePoint& point);

// Whether the variable has one home, in the frame, which a function's first instructions have yet to fill.
bool lives_in_frame(Dwarf_Die& variable);

}  // namespace sonde::dwarf
