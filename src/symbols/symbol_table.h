// Names for addresses.
#pragma once

#include <deque>
#include <optional>

#include "symbols/names.h"
#include "symbols/object_symbols.h"

namespace sonde {

struct NamedRange {
  uint64_t start;
  uint64_t end;
  std::string_view name;
};

class SymbolTable {
 public:
  SymbolTable() = default;
  // Names the code of `elf`, using the symbols of `debug` too. Both files must outlive the table.
  SymbolTable(const ElfFile& elf, const ElfFile* debug);
  // Reads a JIT's perf-PID.map, whose lines are "START SIZE NAME". A later line replaces an earlier one.
  explicit SymbolTable(std::string_view map);

  const NamedRange* find(uint64_t address) const;
  // Returns the name that results give to a symbol's function. Only an overload shows its parameters.
  std::string function_name(std::string_view symbol);

 private:
  void add_linkage_entries(const ElfFile& elf);

  ObjectSymbols source_;
  std::vector<NamedRange> ranges_;
  std::deque<std::string> names_;
  std::optional<Overloads> overloads_;  // Found at first use.
};

}  // namespace sonde
