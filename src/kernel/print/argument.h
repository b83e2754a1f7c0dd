// One argument of an event's print format.
#pragma once

#include <span>
#include <vector>

#include "kernel/events/raw_record.h"
#include "kernel/print/tables.h"

namespace sonde::print {

struct Argument {
  enum class Op {
    unknown,  // The value depends on something that only the kernel had, such as a variable.
    constant,
    field,
    element,
    length,
    cast,
    choice,
    logical_not,
    complement,
    logical_and,
    logical_or,
    bit_and,
    bit_or,
    bit_xor,
    shift_left,
    shift_right,
    sum,
    difference,
    product,
    quotient,
    remainder,
    equal,
    unequal,
    less,
    at_most,
    greater,
    at_least,
    // The remaining operations yield text, and no number.
    literal,
    flags,
    symbolic,
    spaced_hex,
    hex,
    array,
    mask,
    bit_list,
  };
  struct Name {
    int64_t value;
    std::string text;
  };

  Op op = Op::unknown;
  // `bits` and `is_signed` give the C type in which the argument is computed.
  uint32_t bits = 64;
  bool is_signed = false;
  uint64_t value = 0;
  std::string text;  // A literal, the separator of flags, or an unknown name that is taken for zero.
  const RecordField* field = nullptr;
  std::vector<Name> names;
  std::vector<Argument> operands;
  // A shortcut for an argument that is just a number at a fixed place in the record. Otherwise the size is 0.
  uint32_t direct_offset = 0;
  uint32_t direct_size = 0;

  std::optional<uint64_t> number(RawRecord record) const {
    return direct_size != 0 ? direct_number(record) : computed_number(record);
  }
  std::optional<uint64_t> computed_number(RawRecord record) const;
  RawRecord memory(RawRecord record) const;
  void write(TextBuffer& out, RawRecord record, const Tables& tables) const;
  // The field, if the argument is nothing but a field, perhaps within casts. Otherwise null.
  const RecordField* sole_field() const {
    return op == Op::cast ? operands[0].sole_field() : op == Op::field ? field : nullptr;
  }

  uint64_t direct_number(RawRecord record) const {
    return in_type(record.number(direct_offset, direct_size));
  }
  uint64_t in_type(uint64_t number) const {
    return is_signed ? static_cast<uint64_t>(sign_extended(number, bits)) : low_bits(number, bits);
  }
};

}  // namespace sonde::print
