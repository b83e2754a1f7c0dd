// The strings of Go and Rust. DWARF describes them as ordinary structures, with a pointer and a length
// somewhere among their fields, and no NUL ends them. They are known here by those structures' names and
// shapes.
#pragma once

#include "symbols/types/value.h"

namespace sonde {

enum class StringKind {
  none,
  go,
  rust_slice,  // &str, &mut str or Box<str>.
  rust_owned,  // String.
};

StringKind string_kind(const Type& type);

// Where the two words of such a string are.
struct StringPlaces {
  Place pointer;
  Place length;
};

// Returns nothing unless the value is such a string, or a reference to one of Rust's, and both words can be
// read.
std::optional<StringPlaces> string_places(const Value& value);

}  // namespace sonde
