// The integer type of a tracepoint's field.
//
// A format gives every field's size and sign, except that a system call's event has each argument as an
// unsigned long, whatever its type. There only the spelling of the type tells that `offset` can be negative,
// or that half of `fd` is not part of its value. A recording has no BTF to look a spelling up in.
#pragma once

#include <cstdint>
#include <string_view>

namespace sonde {

struct IntegerLayout {
  uint32_t bits = 64;
  bool is_signed = true;

  bool operator==(const IntegerLayout&) const = default;
};

struct DeclaredField {
  std::string_view event;
  std::string_view name;
  size_t position;            // The index among the fields whose names do not begin with two underscores.
  std::string_view spelling;  // The C type. Empty in saved text.
  IntegerLayout stored;
};

IntegerLayout integer_layout_of(const DeclaredField& field);

}  // namespace sonde
