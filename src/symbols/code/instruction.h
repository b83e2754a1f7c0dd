// Decodes machine code. The port supplies these functions, and the Instruction that they return.
#pragma once

#include <cstdint>
#include <vector>

#include "port/instruction.h"
#include "symbols/elf/elf_file.h"

namespace sonde {

// Decoding stops at the first instruction that is invalid or does not fit.
std::vector<Instruction> decode_instructions(Bytes code, uint64_t address);
std::vector<Instruction> decode_range(const ElfFile& elf, uint64_t start, uint64_t end);

// Whether the code reads an arithmetic flag before it has set them or branched.
bool reads_flags_first(Bytes code);

// Whether the first instruction of the code changes the stack pointer, in any way.
bool writes_stack_pointer(Bytes code);

}  // namespace sonde
