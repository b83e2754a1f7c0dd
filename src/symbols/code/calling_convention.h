// Where a function's arguments are at its first instruction. Registers go by DWARF's numbers.
#pragma once

#include "port/machine.h"
#include "symbols/types/value.h"

namespace sonde {

enum class Language {
  c,
  go,
  other,  // C's convention, with rules of its own for structures by value, which DWARF does not give.
};

constexpr size_t kArgumentWords = 6;
// The kernel saves a system call's number like a register, and DWARF has no number for that.
constexpr uint64_t kSyscallNumberRegister = 1000;

// Adds `arg1` to `arg6`: the registers that take integers and pointers. Each has the type of the variable
// that is there, if one is.
void add_argument_words(std::vector<Variable>& variables, Language language = Language::c);
bool is_argument_word(std::string_view name);

// Which of those, from zero, a register is in C.
std::optional<size_t> argument_position(uint64_t number);
uint64_t argument_register(size_t position);
uint64_t syscall_argument_register(size_t position);

// Not for Go.
std::vector<Variable> parameters_at_entry(const Type& prototype, Language language = Language::c);

// As the kernel's probe events spell the register. Empty if they cannot read it.
std::string_view register_name(uint64_t number);

// In the kernel's struct pt_regs.
int saved_register_offset(uint64_t number);

// From an operand of a static marker, such as "-4@%edi" or "8@-16(%rbp)".
Variable marker_argument(std::string name, std::string_view operand);

}  // namespace sonde
