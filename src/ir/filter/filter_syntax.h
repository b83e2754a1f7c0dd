// The grammar of --filter: the kernel's event filters, with C's arithmetic, casts and fields.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "syscall/field_types.h"

namespace sonde::ir {

struct Expression {
  enum class Kind { number, text, path, unary, binary, cast };

  Kind kind = Kind::number;
  // An operator, a cast's type, a number as it was written, a text's bytes, or a name with its fields.
  std::string spelling;
  int64_t number = 0;
  size_t offset = 0;  // Where the operator or operand is in the filter's text.
  std::vector<Expression> operands;
  bool is_field = false;  // The event has a field of this name, which hides any other meaning.

  // The name that a path begins with.
  std::string_view variable() const;
  // Whether the expression uses this name, other than as an event's field.
  bool mentions(std::string_view name) const;
  // Whether this is a cast to char*, which --show prints as a string.
  bool is_cast_to_text() const;
  // A number from 2^63 up is unsigned, as in C.
  bool is_unsigned_number() const { return kind == Kind::number && number < 0 && !spelling.starts_with('-'); }
};

struct Filter {
  std::string text;
  Expression root;

  // Whether the filter can be evaluated only when the call has returned.
  bool needs_return() const { return root.mentions("retval") || root.mentions("duration"); }
  // Returns false if the filter names no variable but duration.
  bool needs_signature() const;
  // Returns a copy for an event, whose own fields may be called retval or duration. In a sys_exit event,
  // retval means the field ret.
  Filter for_event(std::string_view event, const std::function<bool(std::string_view name)>& is_field) const;
};

// An error's message quotes the filter, with a caret under the mistake.
Result<Filter> parse_filter(std::string_view text);

// Returns the size and sign of a type that a cast may name, or nothing for any other text.
std::optional<IntegerLayout> cast_shape(std::string_view type);

bool is_comparison(std::string_view spelling);
// The comparison that means the same with its operands swapped.
std::string_view mirrored(std::string_view comparison);

// Whether an unsigned value is taken as signed in VALUE `comparison` `other`. Whoever compares a size or a
// pointer with a negative number, or asks whether it is below zero, means an error code.
bool asks_about_sign(std::string_view comparison, const Expression& other);

}  // namespace sonde::ir
