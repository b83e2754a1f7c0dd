// From a linker's symbol to the name of a function in the source.
#pragma once

#include <string>
#include <string_view>

namespace sonde {

enum class Piece {
  whole,  // The function, or a clone that stands in for it: .isra, .constprop.
  part,   // Its tail, split off so that its head can be inlined: .part.
  cold,   // Blocks moved out of line. They are jumped to, never called.
};

struct CloneName {
  std::string_view origin;  // The symbol without the compiler's suffixes.
  Piece piece;
};

CloneName split_clone_suffix(std::string_view symbol);

// Rust gives each instance of a generic function a hash of its own. This is the symbol without it.
std::string_view without_rust_hash(std::string_view symbol);

enum class Parameters { omit, show };

// C++ and Rust. Any other name is returned as it is.
std::string demangle(std::string_view symbol, Parameters parameters);

}  // namespace sonde
