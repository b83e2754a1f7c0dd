// An object's code, divided into *units* by its symbols and its unwind table.
//
// Symbols do not match functions one to one. An address may have several names, a stripped file has few, and
// the compiler splits a function into clones, parts and cold blocks. So the code is cut wherever a function
// symbol or an unwind entry begins, which works on stripped files too. Each unit has all of its names, and
// the units that come from one source function form a *family*.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "symbols/elf/elf_file.h"
#include "symbols/names.h"
#include "symbols/object_symbols.h"
#include "symbols/unwind/eh_frame.h"

namespace sonde {

// A run of code that starts at a function symbol or an unwind entry.
struct CodeUnit {
  uint64_t start = 0;
  uint64_t end = 0;
  // The unit's names, the best first. Code known only from the unwind table has none, and may be no function.
  std::vector<std::string_view> symbols;
  // IFUNC symbols that name this unit as their resolver.
  std::vector<std::string_view> resolves;
  Piece piece = Piece::whole;
  // The index of the unit that stands for the source function. Its clones, parts and cold blocks share it.
  uint32_t family = 0;
  const FrameEntry* frame = nullptr;
  bool is_guessed = false;  // See ObjectCode::guess_missing_units().
};

class ObjectCode {
 public:
  // Reads the separate debug file too, if the object is stripped; `root` is as for find_debug_file.
  static std::unique_ptr<ObjectCode> read(ElfFile elf, const std::string& root = {});
  // Does not look for a debug file.
  static std::unique_ptr<ObjectCode> read_alone(ElfFile elf);
  struct Extent {
    uint64_t start;
    uint64_t end;
  };
  // Takes a debug file that has been found already, or none. If `only`, which must be sorted, is given, the
  // object seems to have no other code or symbols than those units, which is quicker and smaller.
  static std::unique_ptr<ObjectCode> read_with(ElfFile elf, std::optional<ElfFile> debug,
                                               std::span<const Extent> only = {});

  // A stripped C library that was built without unwind tables has no units. This cuts such code into some, at
  // each address that is called. They serve to find instructions, and may hold several functions.
  void guess_missing_units();

  const ElfFile& elf() const { return elf_; }
  // The file that holds the symbol table and DWARF: the debug file if there is one.
  const ElfFile& debug_elf() const { return debug_ ? *debug_ : elf_; }
  const EhFrame& frames() const { return frames_; }
  // Whether only its exported functions have names.
  bool stripped() const { return !source_of_symbols_.names_local_functions(); }

  // The units are in order of address, and do not overlap. Linkage tables (.plt) are left out.
  const std::vector<CodeUnit>& units() const { return units_; }
  const CodeUnit* unit_at(uint64_t address) const;
  uint32_t index_of(const CodeUnit& unit) const { return static_cast<uint32_t>(&unit - units_.data()); }

  // Every defined symbol, data and labels included.
  const std::vector<Symbol>& symbols() const { return symbols_; }

 private:
  ObjectCode(ElfFile elf, std::optional<ElfFile> debug, std::span<const Extent> only);
  std::vector<uint32_t> add_named_units();
  void assign_families(const std::vector<uint32_t>& files);

  ElfFile elf_;
  std::optional<ElfFile> debug_;
  EhFrame frames_;
  ObjectSymbols source_of_symbols_;
  std::vector<Symbol> symbols_;
  std::vector<CodeUnit> units_;
};

}  // namespace sonde
