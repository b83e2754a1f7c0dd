// Where a function's arguments are at its first instruction. Registers go by DWARF's numbers.
#pragma once

#include <functional>

#include "port/machine.h"
#include "symbols/types/value.h"

namespace sonde {

enum class Language {
  c,
  go,
  rust,   // As `other`, except that the way in which its strings are passed is known.
  other,  // C's convention, with rules of its own for structures by value, which DWARF does not give.
};

constexpr size_t kArgumentWords = 6;
// The kernel saves a system call's number among the registers. DWARF has no number for it, so this stands in.
constexpr uint64_t kSyscallNumberRegister = 1000;

// Adds `arg1` to `arg6`, the registers that pass integers and pointers. Each takes the type of the parameter
// that is in it, if there is one.
void add_argument_words(std::vector<Variable>& variables, Language language = Language::c);
bool is_argument_word(std::string_view name);

// Returns which of C's argument registers, counting from zero, has this DWARF number.
std::optional<size_t> argument_position(uint64_t number);
uint64_t argument_register(size_t position);
uint64_t syscall_argument_register(size_t position);

// Places a prototype's parameters by the calling convention alone. It cannot be used for Go.
std::vector<Variable> parameters_at_entry(const Type& prototype, Language language = Language::c);

// Returns where a result of this type is as a function returns.
Place place_of_result(const Type& result);
Result<Place> place_of_returned_structure(const Type& structure, Language language);

// Returns the register's name in the kernel's probe events, or nothing if they cannot read it.
std::string_view register_name(uint64_t number);

// Returns the register's offset in the kernel's struct pt_regs.
int saved_register_offset(uint64_t number);

// Makes a variable from an operand of a static marker, such as "-4@%edi", "8@-16(%rbp)" or "8f@%rax".
// One such as "4@total(%rip)" can be read only if `address_of` knows its symbol.
using SymbolFinder = std::function<std::optional<uint64_t>(std::string_view name)>;
Variable marker_argument(std::string name, std::string_view operand, const SymbolFinder& address_of = {});

}  // namespace sonde
