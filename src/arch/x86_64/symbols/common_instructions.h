// Decodes the instructions that compilers emit all the time, several times as fast as Zydis does.
//
// Planning the hooks of a large program decodes tens of millions of instructions, and would otherwise spend
// most of its time in that library. A test holds every answer given here to Zydis's.
#pragma once

#include "symbols/code/instruction.h"

namespace sonde {

// Fills in `out`, which must be default-constructed. Returns false if the instruction is not a common one.
bool decode_common_instruction(Bytes code, uint64_t address, Instruction& out);

// Decodes any instruction, with Zydis. Returns false if the bytes are not an instruction.
bool decode_any_instruction(Bytes code, uint64_t address, Instruction& out);

// Sets the role of a 64-bit mov between `reg` and `rm`, which are registers as x86 encodes them. `rm` may
// also be kMemoryOperand.
constexpr unsigned kMemoryOperand = 16;
void describe_move(bool loads, unsigned reg, unsigned rm, Instruction& out);

}  // namespace sonde
