// Where a variable is at one instruction.
//
// DWARF gives a variable's location as a program for a stack machine, and often a different one for each
// range of addresses. A probe cannot run such programs. So the common ones are translated into a Place: a
// register, a constant or an address, followed by loads. An offset from the frame base becomes an offset from
// a register, if need be by way of the unwind table. Any other program is reported as a result of
// optimisation.
#pragma once

#include "symbols/dwarf/entries.h"
#include "symbols/types/value.h"

namespace sonde::dwarf {

// An instruction, and what is needed to find its function's frame.
struct FrameContext {
  uint64_t address;
  Dwarf_Die function;              // The out-of-line function.
  std::vector<Dwarf_CFI*> tables;  // The unwind tables to try: .eh_frame and .debug_frame.
};

// An error's message is meant to follow the variable's name, as "is optimised out here" does.
Result<Place> place_of(Dwarf_Die& variable, const FrameContext& point);

// Whether the variable has a single location for the whole function, and not one for each range of addresses.
bool has_fixed_place(Dwarf_Die& variable);

// Whether the variable has a single location for the whole function, in memory relative to a register.
bool lives_in_frame(Dwarf_Die& variable);

}  // namespace sonde::dwarf
