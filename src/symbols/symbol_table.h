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
  // The code of `elf`, by the symbols of `debug` too. Both must outlive the table.
  SymbolTable(const ElfFile& elf, const ElfFile* debug);
  // From a JIT's perf-PID.map, whose lines are "START SIZE NAME". A later one replaces an earlier.
  explicit SymbolTable(std::string_view map);

  const NamedRange* find(uint64_t address) const;
  // What results call the function of a symbol. Its parameters are shown only if it is overloaded.
  std::string function_name(std::string_view symbol);

 private:
  void add_linkage_entries(const ElfFile& elf);

  ObjectSymbols source_;
  std::vector<NamedRange> ranges_;
  std::deque<std::string> names_;
  std::optional<Overloads> overloads_;  // Found at first use.
};

}  // namespace sonde
