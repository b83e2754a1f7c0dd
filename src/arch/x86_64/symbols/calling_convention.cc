#include "symbols/code/calling_convention.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "port/machine.h"
#include "symbols/code/instruction.h"
#include "symbols/types/strings.h"

namespace sonde {
namespace {

using Registers = std::array<uint64_t, kArgumentWords>;
constexpr Registers kArgumentRegisters = {5, 4, 1, 2, 8, 9};
constexpr Registers kGoArgumentRegisters = {0, 3, 2, 5, 4, 8};
constexpr Registers kSyscallRegisters = {5, 4, 1, 10, 8, 9};
constexpr size_t kVectorRegisters = 8;
constexpr uint64_t kWord = 8;

constexpr uint64_t kSecondResultRegister = 1;

constexpr std::array<std::string_view, 17> kRegisterNames = {"ax",  "dx",  "cx",  "bx",  "si",  "di",
                                                             "bp",  "sp",  "r8",  "r9",  "r10", "r11",
                                                             "r12", "r13", "r14", "r15", "ip"};

// A type that is too deep or too large to search is taken to have one.
bool has_floating_part(const Type& type, int depth, int& steps) {
  constexpr int kMostTypesSearched = 10'000;
  const TypeFacts facts = type.underlying().facts();
  if (facts.kind == TypeKind::floating || depth > 8 || ++steps > kMostTypesSearched) return true;
  if (facts.kind == TypeKind::array) return has_floating_part(facts.target, depth + 1, steps);
  return facts.is_aggregate() && std::ranges::any_of(named_fields(type), [&](const Member& field) {
           return has_floating_part(field.type, depth + 1, steps);
         });
}

// Whether a small structure is kept out of registers, since a part is misaligned or must stay at its address.
bool needs_memory(const Type& type, uint64_t bit_offset, int depth) {
  constexpr int kDeepest = 16;
  const Type bare = type.underlying();
  const TypeFacts facts = bare.facts();
  if (depth > kDeepest || facts.size == 0) return false;
  if (facts.kind == TypeKind::array) return needs_memory(facts.target, bit_offset, depth + 1);
  if (!facts.is_aggregate())
    return bit_offset % (8 * std::min(facts.size, kWord)) != 0 && !facts.name.starts_with("complex");
  return bare.manages_itself() || std::ranges::any_of(bare.members(), [&](const Member& part) {
           return part.bit_size == 0 && needs_memory(part.type, bit_offset + part.bit_offset, depth + 1);
         });
}

// Returns the DWARF number for the name of a register or of its low part, such as "eax", "r9d" or "sil".
std::optional<uint64_t> register_called(std::string_view name) {
  if (name.starts_with("xmm")) {
    const std::optional<uint64_t> index = parse_number(name.substr(3));
    if (!index || !port::is_vector_register(port::kFirstVectorRegister + *index)) return std::nullopt;
    return port::kFirstVectorRegister + *index;
  }
  for (uint64_t number = 0; number + 1 < kRegisterNames.size(); ++number) {
    const std::string base{kRegisterNames[number]};
    const std::array<std::string, 4> parts =
        base.starts_with('r') ? std::array{base, base + "d", base + "w", base + "b"}
                              : std::array{"r" + base, "e" + base, base,
                                           (base.ends_with('x') ? base.substr(0, 1) : base) + "l"};
    if (std::ranges::count(parts, name) > 0) return number;
  }
  return std::nullopt;
}

std::optional<int64_t> signed_number(std::string_view text) {
  const std::optional<uint64_t> magnitude =
      text.empty() ? 0 : parse_number(text.substr(text.starts_with('-')), 0);
  if (!magnitude) return std::nullopt;
  return static_cast<int64_t>(text.starts_with('-') ? -*magnitude : *magnitude);
}

// The sum has one symbol, and perhaps a number: "total", "totals+8" or "8+totals".
std::optional<Place> place_of_global(std::string_view sum, const SymbolFinder& address_of) {
  Place place{Place::Base::in_object, 0, {0}};
  for (const std::string_view term : split(sum, '+')) {
    if (const std::optional<int64_t> offset = signed_number(term)) {
      place.loads.back() += *offset;
    } else if (const std::optional<uint64_t> address = address_of ? address_of(term) : std::nullopt) {
      place.number = *address;
    } else {
      return std::nullopt;
    }
  }
  return place.number != 0 ? std::optional{place} : std::nullopt;
}

std::optional<Place> place_of_operand(std::string_view operand, const SymbolFinder& address_of) {
  if (operand.ends_with("(%rip)")) return place_of_global(operand.substr(0, operand.rfind('(')), address_of);
  if (operand.starts_with('$')) {
    const std::optional<int64_t> constant = signed_number(operand.substr(1));
    return constant ? std::optional{Place{Place::Base::constant, static_cast<uint64_t>(*constant)}}
                    : std::nullopt;
  }
  const size_t percent = operand.find('%');
  if (percent == std::string_view::npos) return std::nullopt;
  const std::optional<uint64_t> number =
      register_called(operand.substr(percent + 1, operand.find(')') - percent - 1));
  const std::optional<int64_t> offset = signed_number(operand.substr(0, percent == 0 ? 0 : percent - 1));
  if (!number || !offset) return std::nullopt;
  return Place{Place::Base::in_register, *number,
               percent == 0 ? std::vector<int64_t>{} : std::vector{*offset}};
}

}  // namespace

void add_argument_words(std::vector<Variable>& variables, Language language) {
  const Registers& registers = language == Language::go ? kGoArgumentRegisters : kArgumentRegisters;
  for (size_t i = 0; i < registers.size(); ++i) {
    const auto there = std::ranges::find_if(variables, [&](const Variable& variable) {
      return variable.is_parameter && variable.place && variable.place->base == Place::Base::in_register &&
             variable.place->number == registers[i] && variable.place->loads.empty() &&
             !variable.type.underlying().facts().is_aggregate();
    });
    const Type type = there != variables.end() ? there->type : integer_type();
    variables.push_back({fmt::format("arg{}", i + 1), type, Place{Place::Base::in_register, registers[i]}});
  }
}

bool is_argument_word(std::string_view name) { return name.size() == 4 && name >= "arg1" && name <= "arg6"; }

std::optional<size_t> argument_position(uint64_t number) {
  const auto* found = std::ranges::find(kArgumentRegisters, number);
  return found != kArgumentRegisters.end() ? std::optional<size_t>{found - kArgumentRegisters.begin()}
                                           : std::nullopt;
}

uint64_t argument_register(size_t position) { return kArgumentRegisters.at(position); }
uint64_t syscall_argument_register(size_t position) { return kSyscallRegisters.at(position); }

std::vector<Variable> parameters_at_entry(const Type& prototype, Language language) {
  const TypeFacts result = prototype.facts().target.underlying().facts();
  // A result of more than two words is written where a hidden first argument points.
  size_t next_register = result.is_aggregate() && result.size > 2 * kWord ? 1 : 0;
  bool known = language == Language::c || !result.is_aggregate() || next_register == 1 ||
               string_kind(prototype.facts().target) == StringKind::rust_slice;
  size_t next_vector = 0;
  uint64_t next_slot = kWord;  // The first stack argument is above the return address.
  std::vector<Variable> parameters;
  for (const Member& parameter : prototype.members()) {
    const TypeFacts facts = parameter.type.underlying().facts();
    // Rust passes a String by its address, and a &str as two words. It may put just the second on the stack.
    const StringKind string = language == Language::rust ? string_kind(parameter.type) : StringKind::none;
    const bool is_by_address = string == StringKind::rust_owned;
    const uint64_t words = is_by_address ? 1 : (facts.size + kWord - 1) / kWord;
    const bool floating = facts.kind == TypeKind::floating;
    int steps = 0;
    if (string != StringKind::none) {
      known &= is_by_address || next_register + 1 != kArgumentRegisters.size();
    } else if (floating) {
      known &= words == 1;
    } else if (facts.is_aggregate()) {
      known &= language == Language::c && (words > 2 || !has_floating_part(parameter.type, 0, steps));
    }
    Result<Place> place = error("is empty");
    if (!known) {
      place = error(
          "comes with a structure by value, whose passing DWARF does not describe; arg1 to arg6 are the "
          "registers");
    } else if (floating && next_vector < kVectorRegisters) {
      place = Place{Place::Base::in_register, port::kFirstVectorRegister + next_vector++};
    } else if (floating || words > 2 || next_register + words > kArgumentRegisters.size()) {
      place = Place{Place::Base::in_register, port::kStackPointer, {static_cast<int64_t>(next_slot)}};
      next_slot += words * kWord;
    } else if (words > 0) {
      Place first{Place::Base::in_register, kArgumentRegisters[next_register]};
      if (words == 2)
        first.pieces = {{kWord, first},
                        {kWord, Place{Place::Base::in_register, kArgumentRegisters[next_register + 1]}}};
      place = first;
      next_register += words;
    }
    if (place && is_by_address) place->loads.push_back(0);
    parameters.push_back({std::string{parameter.name}, parameter.type, place, true});
  }
  return parameters;
}

Place place_of_result(const Type& result) {
  if (result.underlying().facts().kind == TypeKind::floating)
    return {Place::Base::in_register, port::kFirstVectorRegister};
  const StringKind string = string_kind(result);
  Place place{Place::Base::result};
  // Rust's String is left out. It is written where the caller asked, and optimised code returns no address.
  if (string == StringKind::go || string == StringKind::rust_slice) {
    const uint64_t second = string == StringKind::go ? kGoArgumentRegisters[1] : kSecondResultRegister;
    place.pieces = {{kWord, Place{Place::Base::result}}, {kWord, Place{Place::Base::in_register, second}}};
  }
  return place;
}

// A structure that needs memory is written where the caller has asked, and that address is the result.
Result<Place> place_of_returned_structure(const Type& structure, Language language) {
  const uint64_t size = structure.underlying().facts().size;
  const bool is_in_memory = size > 2 * kWord || needs_memory(structure, 0, 0);
  int steps = 0;
  if (language == Language::go || language == Language::rust ||
      (!is_in_memory && has_floating_part(structure, 0, steps)))
    return error("is a structure by value, and DWARF does not say which registers hold it");
  Place place{Place::Base::result};
  if (is_in_memory) {
    place.loads = {0};
  } else if (size > kWord) {
    place.pieces = {{kWord, Place{Place::Base::result}},
                    {kWord, Place{Place::Base::in_register, kSecondResultRegister}}};
  }
  return place;
}

std::string_view register_name(uint64_t number) {
  return number < kRegisterNames.size() ? kRegisterNames[number] : "";
}

int saved_register_offset(uint64_t number) {
  constexpr std::array<int, 17> kOffsets = {80, 96, 88, 40, 104, 112, 32, 152, 72,
                                            64, 56, 48, 24, 16,  8,   0,  128};
  constexpr int kFlagsOffset = 144;
  constexpr int kSyscallNumberOffset = 120;
  if (number == kSyscallNumberRegister) return kSyscallNumberOffset;
  return number == port::kFlagsRegister ? kFlagsOffset : kOffsets.at(number);
}

Variable marker_argument(std::string name, std::string_view operand, const SymbolFinder& address_of) {
  const size_t at = operand.find('@');
  std::string_view shape = at == std::string_view::npos ? "8" : operand.substr(0, at);
  const bool is_floating = shape == "4f" || shape == "8f";
  if (is_floating) shape.remove_suffix(1);
  const int64_t size = signed_number(shape).value_or(0);
  const std::optional<Place> place =
      size != 0 ? place_of_operand(operand.substr(at + 1), address_of) : std::nullopt;
  if (!place) return {std::move(name), integer_type(), error("is at {}, which sonde cannot read", operand)};
  const auto bytes = static_cast<uint64_t>(std::abs(size));
  return {std::move(name), is_floating ? floating_type(bytes) : integer_type(bytes, size < 0), *place};
}

}  // namespace sonde
