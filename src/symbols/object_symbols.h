// All the symbols that can be had for an object, from wherever it has kept them.
#pragma once

#include <deque>

#include "symbols/elf/elf_file.h"

namespace sonde {

// The symbols come from the symbol table of the object or of its debug file, and from the dynamic symbols.
// Two things survive stripping and can stand in for the table: the compressed one that Fedora and its kin
// leave in .gnu_debugdata, and Go's own list of its functions.
class ObjectSymbols {
 public:
  ObjectSymbols() = default;
  // Both files must outlive this. `debug` may be null.
  ObjectSymbols(const ElfFile& elf, const ElfFile* debug);

  // The names live as long as this object does. An exported symbol may be listed twice.
  std::vector<Symbol> take_list() { return std::move(list_); }
  // False if there are only the dynamic symbols.
  bool names_local_functions() const { return names_local_functions_; }

 private:
  void add_go_functions(const ElfFile& elf);

  std::vector<Symbol> list_;
  bool names_local_functions_ = false;
  std::optional<ElfFile> embedded_;
  std::deque<std::string> abi0_names_;
};

}  // namespace sonde
