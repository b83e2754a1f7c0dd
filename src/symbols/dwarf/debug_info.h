// What DWARF says about an object's code: its functions and their inlined copies, lines and variables.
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

// A function that an instruction belongs to, and how far it has got.
struct SourceFrame {
  std::string_view function;
  SourceLine line;
};

// An instruction, and the copy of a source function that it is taken to belong to. Where inlined
// functions begin at one address, the address alone does not tell.
struct CodePoint {
  uint64_t address = 0;
  std::string_view function;  // Its linkage name, or its plain one.
  bool inlined = false;
  void* copy = nullptr;
};

class DebugInfo {
 public:
  // `debug` holds the DWARF; `code` holds the unwind table, and must outlive this. Null without DWARF.
  static std::unique_ptr<DebugInfo> read(const ElfFile& debug, const ElfFile& code);
  // Also finds the debug file of an object that kept its symbols; `root` is as for find_debug_file.
  static std::unique_ptr<DebugInfo> read(const ObjectCode& code, const std::string& root = {});
  DebugInfo(const DebugInfo&) = delete;
  DebugInfo& operator=(const DebugInfo&) = delete;
  ~DebugInfo();

  // The start of each copy, out of line or inlined, of the functions whose names are wanted.
  std::vector<CodePoint> copies(const std::function<bool(std::string_view)>& wanted) const;

  // In the out-of-line function that holds the address.
  std::optional<CodePoint> point_at(uint64_t address) const;

  // The first instruction of the line in each copy of its function. `file` is any tail of the path.
  std::vector<CodePoint> points_of_line(std::string_view file, int line) const;
  // The same for each of its lines, in their order.
  std::vector<std::pair<CodePoint, int>> statements_in(std::string_view file,
                                                       std::optional<int> only = {}) const;

  // By whole path: the lines that have code, of the files whose paths end in `file`.
  std::vector<std::pair<std::string, std::set<int>>> lines_with_code(std::string_view file) const;

  std::optional<SourceLine> line_at(uint64_t address) const;
  // The innermost inlined function first, and the one that was compiled by itself last.
  std::vector<SourceFrame> frames_at(uint64_t address) const;
  std::optional<SourceLine> declared_at(const CodePoint& point) const;
  Type prototype_of(const CodePoint& point) const;

  // The innermost first, ending with those of the source file.
  std::vector<Variable> variables_at(const CodePoint& point) const;

  // By its spelling in C, from any source file.
  std::optional<Type> type_named(std::string_view spelling) const;
  // Outside any function. `file` is empty, or a tail of its source file's path.
  std::optional<Variable> global_named(std::string_view name, std::string_view file) const;

  // From a function's entry to the first place where its parameters are where DWARF says.
  CodePoint after_prologue(const CodePoint& entry) const;

  // The symbol that holds an address, and the offset in it. A kernel module's addresses mean nothing else.
  std::optional<std::pair<std::string_view, uint64_t>> symbol_at(uint64_t address) const;
  // Of the symbols of this name, in order.
  std::vector<uint64_t> addresses_of(std::string_view symbol) const;

 private:
  struct Handles;
  explicit DebugInfo(std::unique_ptr<Handles> handles);

  std::unique_ptr<Handles> handles_;
};

// Whether `tail` is the whole path, or its end after a slash.
bool path_ends_with(std::string_view path, std::string_view tail);

}  // namespace sonde
