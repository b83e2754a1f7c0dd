// Decodes the instructions that compilers emit all the time, several times as fast as Zydis does.
//
// Planning the hooks of a large program decodes tens of millions of instructions, and would otherwise spend
// most of its time in that library. A test holds every answer given here to Zydis's.
#pragma once

#include "symbols/code/instruction.h"

namespace sonde {

// Fills in `out`, which must be as it was constructed. False if it is no common instruction.
bool decode_common_instruction(Bytes code, uint64_t address, Instruction& out);

// The same for any instruction, by Zydis. False if the bytes are none.
bool decode_any_instruction(Bytes code, uint64_t address, Instruction& out);

// Sets the role of a 64-bit mov between `reg` and `rm`, which are registers by their encoding. `rm` may be
// this.
constexpr unsigned kMemoryOperand = 16;
void describe_move(bool loads, unsigned reg, unsigned rm, Instruction& out);

}  // namespace sonde
