// Finds an instruction near a function's entry at which a uprobe is cheap.
//
// After a uprobe's handler, the kernel has to run the instruction that the breakpoint replaced. It emulates a
// few kinds, and single-steps the others, which takes a second trap and costs many times as much. The first
// instruction of a function is often of the slow kind, with one of the quick kind just after it.
#pragma once

#include <bitset>
#include <optional>

#include "symbols/elf/elf_file.h"

namespace sonde {

// A bit for each register, by its DWARF number.
using RegisterSet = std::bitset<64>;

// What has changed between a function's entry and a later instruction.
struct EntryShift {
  uint64_t distance = 0;     // The program counter has advanced by this many bytes.
  uint64_t stack_words = 0;  // The stack has grown by this many words.
};

// Whether every supported kernel emulates the instruction at this address.
bool is_emulated(const ElfFile& elf, uint64_t address);

// Looks for an emulated instruction after `entry` and before `end` that every call runs straight on to. The
// instructions that come before it cannot fault, unless the stack overflows. They write no memory outside the
// call's own frame, and none of the `wanted` registers. The stack pointer and the program counter are
// exceptions, which the result accounts for, and so are the flags, which pass nothing to a function.
//
// The caller must still make sure that no other code jumps in after the entry.
std::optional<EntryShift> find_emulated_entry(const ElfFile& elf, uint64_t entry, uint64_t end,
                                              RegisterSet wanted);

}  // namespace sonde
