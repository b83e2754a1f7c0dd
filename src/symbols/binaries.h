// The code that stacks run through: programs, libraries, the kernel, its modules, and the output of JITs.
//
// An address means something only in one process at one time, and names are wanted much later. So a frame is
// kept as a binary's number and an offset, which all processes share. A binary's file is looked for, checked
// against its recorded identity and read only when a name, a line or an unwind rule is first asked for.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <functional>
#include <map>

#include "symbols/dwarf/debug_info.h"
#include "symbols/kallsyms.h"
#include "symbols/symbol_table.h"
#include "symbols/unwind/unwind_rules.h"

namespace sonde {

struct CodePlace {
  uint32_t binary = 0;   // Zero for an address that is in nothing known.
  uint64_t address = 0;  // The offset in the binary's file, or the address in memory if it has no file.

  bool operator==(const CodePlace&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const CodePlace& place) {
    return Hash::combine(std::move(hash), place.binary, place.address);
  }
};

struct BinaryName {
  enum class Kind { unknown, file, generated, kernel, module };

  Kind kind = Kind::unknown;
  std::string path;      // The path as its process, or perf, would name it.
  std::string build_id;  // In hex, if it is known.
  uint64_t inode = 0;
  bool is_recorded = false;  // The inode comes from a recording, so a copy of the file will do.
  uint64_t fingerprint = 0;  // See build_cache.h.
  uint64_t device = 0;
  uint32_t rewrites = 0;  // How often the file had been overwritten in place when it was mapped.

  bool in_kernel() const { return kind == Kind::kernel || kind == Kind::module; }
  // The short name that results show: "libc.so.6", "[ext4]".
  std::string label() const;
  auto operator<=>(const BinaryName&) const = default;  // NOLINT(modernize-use-nullptr): it has no 0.
};

struct PlaceName {
  std::string_view symbol;  // Empty if no symbol holds the address.
  uint64_t offset = 0;
};

class Binaries {
 public:
  Binaries() { add({BinaryName::Kind::unknown, "[unknown]"}); }
  Binaries(const Binaries&) = delete;
  Binaries& operator=(const Binaries&) = delete;

  // Files are looked for beneath this folder.
  void set_root(std::string root) { root_ = std::move(root); }
  // Returns the symbol that holds an address of a kernel or a module.
  using KernelNamer = std::function<PlaceName(const BinaryName&, uint64_t address)>;
  void set_kernel_namer(KernelNamer namer) { kernel_namer_ = std::move(namer); }

  // Returns the binary's number. `process_root` is the /proc/PID/root of a process that maps it.
  uint32_t add(const BinaryName& name, std::string process_root = {});
  // Adds a file that is already open.
  uint32_t add(ElfFile elf);
  // Supplies the file of a binary that was added by name, so that it need not be looked for.
  void provide(uint32_t binary, ElfFile elf);
  // Supplies a reader of a JIT's perf-PID.map, which is called when the text is needed.
  void provide_map(uint32_t binary, std::function<std::string()> read);
  std::string jit_map(uint32_t binary) const { return map_of(all_[binary]); }
  const std::string& process_root(uint32_t binary) const { return all_[binary].process_root; }
  uint32_t size() const { return static_cast<uint32_t>(all_.size()); }
  const BinaryName& name(uint32_t binary) const { return all_[binary].name; }
  // Sets the build ID of a path, for recordings that list build IDs apart from their mappings.
  void expect_build(const std::string& path, std::string build_id) { builds_[path] = std::move(build_id); }

  // Returns null if the binary is not a file, or if the right file cannot be found.
  const ElfFile* file(uint32_t binary);
  PlaceName symbol_at(CodePlace place);
  // Returns the name that results give to a symbol's function. Overloads keep their parameters.
  std::string function_name(uint32_t binary, std::string_view symbol);
  // Returns the start of the unwind entry that holds the place, to stand for a function without a symbol.
  std::optional<uint64_t> unnamed_function_at(CodePlace place);
  // Returns the functions at the place, the innermost inlined one first. There are none without DWARF.
  std::vector<SourceFrame> source_at(CodePlace place);
  unwind::Rule rule_at(CodePlace place);
  // Returns null if the binary has no file.
  const UnwindRules* rules(uint32_t binary);

  // Returns warnings about the files that could not be found, or that have changed.
  std::vector<std::string> notes() const;

 private:
  struct Binary {
    BinaryName name;
    std::string process_root;
    bool is_searched = false;
    bool has_changed = false;    // A file was found, but it was not the one that ran.
    bool is_unverified = false;  // The file has another inode, and nothing else to check it by.
    std::optional<ElfFile> elf;
    std::optional<ElfFile> debug;
    std::function<std::string()> read_map;
    std::optional<SymbolTable> symbols;
    std::optional<UnwindRules> rules;
    std::optional<std::unique_ptr<DebugInfo>> debug_info;
  };

  void find_file(Binary& binary);
  std::string map_of(const Binary& binary) const;
  std::optional<uint64_t> address_in_file(CodePlace place);
  SymbolTable& symbols_of(Binary& binary);

  std::string root_;
  KernelNamer kernel_namer_;
  std::deque<Binary> all_;
  std::map<BinaryName, uint32_t> numbers_;
  std::map<std::string, std::string> builds_;
  absl::flat_hash_map<CodePlace, unwind::Rule> rules_;
};

// Opens a copy of sonde's own vDSO, which stands in for that of any other process.
Result<ElfFile> own_vdso();

// Returns the text of a JIT's map, or nothing. Anyone can write to /tmp, so as with perf the map must be
// ours, root's, or that of the process's owner.
std::string read_jit_map(int folder, const std::string& name, std::optional<uid_t> process_owner);

}  // namespace sonde
