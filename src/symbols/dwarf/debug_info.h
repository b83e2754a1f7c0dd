// What DWARF says about an object's code: its functions and their inlined copies, lines and variables.
//
// An optimised function is not in one place. It may have an out-of-line body, clones, and an inlined instance
// in each caller, and each of these *copies* keeps its variables somewhere else. DWARF gives each copy an
// entry (a DIE), nested in the entry of the code that it was inlined into. So the entries that hold an
// address are the calls in progress there, and a question about variables must say which of them it means.
#pragma once

#include <functional>
#include <memory>
#include <set>

#include "symbols/code/object_code.h"
#include "symbols/types/value.h"

namespace sonde {

struct SourceLine {
  std::string file;
  int line = 0;
};

// A function that an instruction belongs to, and the line that the function has reached.
struct SourceFrame {
  std::string_view function;
  SourceLine line;
};

// An instruction, and the copy of a source function that it is taken to belong to. Where inlined
// functions begin at one address, the address alone does not tell.
struct CodePoint {
  uint64_t address = 0;
  std::string_view function;  // The function's linkage name, or else its plain name.
  bool inlined = false;
  void* copy = nullptr;  // The copy's DIE, as Dwarf_Die::addr.
};

class DebugInfo {
 public:
  // `debug` holds the DWARF. `code` holds the unwind table, and must outlive the result. Returns null if
  // there is no DWARF.
  static std::unique_ptr<DebugInfo> read(const ElfFile& debug, const ElfFile& code);
  // This form also finds the debug file of an object that kept its symbols. `root` is as for find_debug_file.
  static std::unique_ptr<DebugInfo> read(const ObjectCode& code, const std::string& root = {});
  DebugInfo(const DebugInfo&) = delete;
  DebugInfo& operator=(const DebugInfo&) = delete;
  ~DebugInfo();

  // Returns the start of each copy, out of line or inlined, of the functions whose names are wanted.
  std::vector<CodePoint> copies(const std::function<bool(std::string_view)>& wanted) const;

  // Returns the start of each copy that is inlined directly into this one.
  std::vector<CodePoint> inlined_in(const CodePoint& copy) const;
  // Returns the addresses of a copy's code, with that of the copies inlined into it.
  std::vector<ObjectCode::Extent> extents_of(const CodePoint& copy) const;

  // Returns the address as a point of the out-of-line function that holds it.
  std::optional<CodePoint> point_at(uint64_t address) const;

  // Returns the line's first instruction in each copy of its function. `file` is any tail of the path.
  std::vector<CodePoint> points_of_line(std::string_view file, int line) const;
  // Returns such points for every line of the file, or for `only` one, with their line numbers and in order.
  std::vector<std::pair<CodePoint, int>> statements_in(std::string_view file,
                                                       std::optional<int> only = {}) const;

  // Returns the whole path of each file whose path ends in `file`, with those of its lines that have code.
  std::vector<std::pair<std::string, std::set<int>>> lines_with_code(std::string_view file) const;

  std::optional<SourceLine> line_at(uint64_t address) const;
  // Returns the innermost inlined function first, and the out-of-line function last.
  std::vector<SourceFrame> frames_at(uint64_t address) const;
  std::optional<SourceLine> declared_at(const CodePoint& point) const;
  Type prototype_of(const CodePoint& point) const;
  // Whether LLVM says that it has dropped some of the function's parameters, or its result.
  bool has_changed_convention(const CodePoint& point) const;

  // Returns the variables in scope, from the innermost block out to the source file's globals.
  std::vector<Variable> variables_at(const CodePoint& point) const;

  // Finds a type by its spelling in C, in any compilation unit.
  std::optional<Type> type_named(std::string_view spelling) const;
  // Finds a variable outside any function. `file` is empty, or a tail of its source file's path.
  std::optional<Variable> global_named(std::string_view name, std::string_view file) const;

  // Moves a function's entry on to the first place at which its parameters are where DWARF says.
  CodePoint after_prologue(const CodePoint& entry) const;

  // Returns the symbol that holds an address, and the offset in it. That is the only way to find a kernel
  // module's DWARF address in the running kernel.
  std::optional<std::pair<std::string_view, uint64_t>> symbol_at(uint64_t address) const;
  // Returns the addresses of all the symbols of this name, in order.
  std::vector<uint64_t> addresses_of(std::string_view symbol) const;

 private:
  struct Handles;
  explicit DebugInfo(std::unique_ptr<Handles> handles);

  std::unique_ptr<Handles> handles_;
};

// Whether `tail` is the whole path, or its end after a slash.
bool path_ends_with(std::string_view path, std::string_view tail);

}  // namespace sonde
