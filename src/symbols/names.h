// From a linker's symbol to the name of a function in the source.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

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

// Whether it is a symbol of C++ or Rust.
bool is_mangled(std::string_view symbol);

// Of C++ and Rust. GCC numbers a nested function, as in "visit.0", and that number tells namesakes apart as
// parameters do. Any other name is returned as it is.
std::string demangle(std::string_view symbol, Parameters parameters);

// A demangled name as it is declared, so that it stands for all instances: "app::Stack::push" for C++'s
// "app::Stack<int>::push[abi:cxx11]" and for Rust's "<app::Stack<u8>>::push::<&str>", and "main.Sum" for Go's
// "main.Sum[...]".
std::string without_generics(std::string_view name);

// The names that several functions of an object share once their parameters are left out.
class Overloads {
 public:
  // A function's clones, parts and repeated symbols count as one.
  explicit Overloads(std::span<const std::string_view> symbols);

  // `name` is demangled, without parameters.
  bool has(std::string_view name) const;
  // The same for one of the symbols that were given, by its place.
  bool has_at(size_t index) const;

 private:
  // There may be a million names, so only their hashes are kept.
  std::vector<size_t> names_;   // By symbol.
  std::vector<size_t> shared_;  // In order.
};

}  // namespace sonde
