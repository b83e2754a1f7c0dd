// Finds the frame of code that has no unwind table, by reading the code.
//
// Every program has some: the linker's _init and linkage tables, the C runtime's constructors, and assembly
// that was written without annotations. Such code still has to return. Following it to a `ret`, and adding up
// what it pushes and pops on the way, tells how far above the stack pointer the return address lies.
#pragma once

#include "symbols/unwind/unwind_rules.h"

namespace sonde {

// `address` is that of the next instruction to run, and `follows_call` says that a call will return there.
// Returns nothing if every path out changes the stack pointer by an amount that is not a constant.
std::optional<unwind::Rule> rule_from_code(const ElfFile& elf, const UnwindRules& rules, uint64_t address,
                                           bool follows_call);

// The call instruction that ends at an address, if there is one.
struct CallSite {
  uint64_t callee;  // Zero for an indirect call.
};
std::optional<CallSite> call_before(const ElfFile& elf, uint64_t address);

bool follows_system_call(const ElfFile& elf, uint64_t address);

}  // namespace sonde
