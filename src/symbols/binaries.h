// The code that stacks run through: programs, libraries, the kernel, its modules, and what JITs have made.
// Each is read only when something is asked of it.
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
  uint64_t address = 0;  // In a file, the offset. Otherwise as it was in memory.

  bool operator==(const CodePlace&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const CodePlace& place) {
    return Hash::combine(std::move(hash), place.binary, place.address);
  }
};

struct BinaryName {
  enum class Kind { unknown, file, generated, kernel, module };

  Kind kind = Kind::unknown;
  std::string path;      // As its process, or perf, would name it.
  std::string build_id;  // In hex, if it is known.
  uint64_t inode = 0;
  bool is_past = false;      // Then a copy of the file will do.
  uint64_t fingerprint = 0;  // See build_cache.h.
  uint64_t device = 0;
  uint32_t rewrites = 0;  // How often the file had been seen to be overwritten in place.

  bool in_kernel() const { return kind == Kind::kernel || kind == Kind::module; }
  // "libc.so.6", "[ext4]".
  std::string label() const;
  auto operator<=>(const BinaryName&) const = default;  // NOLINT(modernize-use-nullptr): it has no 0.
};

struct PlaceName {
  std::string_view symbol;  // Empty if it has none.
  uint64_t offset = 0;
};

class Binaries {
 public:
  Binaries() { add({BinaryName::Kind::unknown, "[unknown]"}); }
  Binaries(const Binaries&) = delete;
  Binaries& operator=(const Binaries&) = delete;

  // Files are looked for beneath this folder.
  void set_root(std::string root) { root_ = std::move(root); }
  // Yields the symbol that holds an address of a kernel or a module.
  using KernelNamer = std::function<PlaceName(const BinaryName&, uint64_t address)>;
  void set_kernel_namer(KernelNamer namer) { kernel_namer_ = std::move(namer); }

  // `process_root` leads to the files of a process that has it, which may be in a container.
  uint32_t add(const BinaryName& name, std::string process_root = {});
  // For a file that is at hand.
  uint32_t add(ElfFile elf);
  // For a binary that was added by name, where the caller has a surer way to its file.
  void provide(uint32_t binary, ElfFile elf);
  // The same for the text of a JIT's map, which is asked for when it is first needed.
  void provide_map(uint32_t binary, std::function<std::string()> read);
  std::string jit_map(uint32_t binary) const { return map_of(all_[binary]); }
  const std::string& process_root(uint32_t binary) const { return all_[binary].process_root; }
  uint32_t size() const { return static_cast<uint32_t>(all_.size()); }
  const BinaryName& name(uint32_t binary) const { return all_[binary].name; }
  // For a build ID that a recording gives apart from its mappings.
  void expect_build(const std::string& path, std::string build_id) { builds_[path] = std::move(build_id); }

  // Null if it is no file, or the right file cannot be found.
  const ElfFile* file(uint32_t binary);
  PlaceName symbol_at(CodePlace place);
  // What results call the function of a binary's symbol: overloads keep their parameters.
  std::string function_name(uint32_t binary, std::string_view symbol);
  // Where the function begins, by the unwind table, for code without a symbol.
  std::optional<uint64_t> unnamed_function_at(CodePlace place);
  // The innermost first. Empty without DWARF.
  std::vector<SourceFrame> source_at(CodePlace place);
  unwind::Rule rule_at(CodePlace place);
  // Null without a file.
  const UnwindRules* rules(uint32_t binary);

  // What could not be found, or has changed.
  std::vector<std::string> notes() const;

 private:
  struct Binary {
    BinaryName name;
    std::string process_root;
    bool is_sought = false;
    bool has_changed = false;
    bool is_doubtful = false;
    std::optional<ElfFile> elf;
    std::optional<ElfFile> debug;
    std::function<std::string()> read_map;
    std::optional<SymbolTable> symbols;
    std::optional<UnwindRules> rules;
    std::optional<std::unique_ptr<DebugInfo>> debug_info;
  };

  void seek(Binary& binary);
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

// Every process has the same one.
Result<ElfFile> own_vdso();

// The text of a JIT's map, or nothing. Anyone can write to /tmp, so as with perf the map must be ours,
// root's, or that of the process's owner.
std::string read_jit_map(int folder, const std::string& name, std::optional<uid_t> process_owner);

}  // namespace sonde
