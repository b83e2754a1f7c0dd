// Builds the expression trees of arguments: gives each node its C type, and folds constants.
#pragma once

#include "kernel/print/argument.h"

namespace sonde::print {

class ArgumentBuilder {
 public:
  ArgumentBuilder(std::span<const RecordField> fields, const Tables& tables)
      : fields_(fields), tables_(tables) {}

  // A number, or a name that the kernel left in the format.
  Argument constant(std::string_view word) const;
  static Argument literal(std::string_view text);
  std::optional<Argument> field(Argument::Op op, std::string_view name) const;
  Argument cast(std::string_view type, Argument operand) const;
  static Argument element(Argument array, Argument index);
  // A unary operator takes its operand in `right`.
  Argument operation(Argument::Op op, Argument left, Argument right) const;
  Argument choice(Argument test, Argument chosen, Argument other) const;
  static Argument joined(Argument::Op op, std::vector<Argument> operands) {
    return {.op = op, .operands = std::move(operands)};
  }

  // The size of an integer or pointer type, from its spelling.
  std::optional<uint32_t> size_of(std::string_view type) const;

 private:
  std::optional<uint64_t> value_of(std::string_view word) const;
  void give_common_type(Argument& made, const Argument& one, const Argument& other) const;

  std::span<const RecordField> fields_;
  const Tables& tables_;
};

}  // namespace sonde::print
