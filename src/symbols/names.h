// From a linker's symbol to the name of a function in the source.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace sonde {

enum class Piece {
  whole,  // The function, or a clone that stands in for it: .isra, .constprop.
  part,   // The function's tail, split off so that its head can be inlined: .part.
  cold,   // Blocks moved out of line. They are jumped to, never called.
};

struct CloneName {
  std::string_view origin;  // The symbol without the compiler's suffixes.
  Piece piece;
};

CloneName split_clone_suffix(std::string_view symbol);

// Returns the symbol without the hash that Rust gives to each instance of a generic function.
std::string_view without_rust_hash(std::string_view symbol);

enum class Parameters { omit, show };

// Whether the symbol is mangled as C++ or Rust.
bool is_mangled(std::string_view symbol);

// Whether the symbol is mangled as Rust, in either of its schemes.
bool is_mangled_as_rust(std::string_view symbol);

// Demangles C++ and Rust. GCC numbers a nested C function, as in "visit.0", and that number is shown or
// omitted as parameters are. Any other name is returned as it is.
std::string demangle(std::string_view symbol, Parameters parameters);

// Strips the generic arguments from a demangled name, so that it stands for all instances: "app::Stack::push"
// for C++'s "app::Stack<int>::push[abi:cxx11]" and for Rust's "<app::Stack<u8>>::push::<&str>", and
// "main.Sum" for Go's "main.Sum[...]".
std::string without_generics(std::string_view name);

// The names that several functions of an object share once their parameters are left out.
class Overloads {
 public:
  // A function's clones, parts and repeated symbols count as one.
  explicit Overloads(std::span<const std::string_view> symbols);

  // Whether several functions share this name, which is demangled and without parameters.
  bool has(std::string_view name) const;
  // Whether the symbol at this index of the constructor's list is overloaded.
  bool has_at(size_t index) const;

 private:
  // There may be a million names, so only their hashes are kept.
  std::vector<size_t> names_;   // The hash of each symbol's name.
  std::vector<size_t> shared_;  // The hashes of the overloaded names, sorted.
};

}  // namespace sonde
