// The kernel's functions, as /proc/kallsyms lists them.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace sonde {

struct KernelSymbol {
  uint64_t address;  // Zero if the kernel hides it.
  std::string_view name;
  std::string_view module;  // Empty in the kernel's own image.
};

class KernelSymbols {
 public:
  enum class Keep { code, everything };
  explicit KernelSymbols(std::string text, Keep keep = Keep::code);

  // The symbols in order of address. Keep::code leaves out data, BPF programs, trampolines and the padding
  // before each function.
  std::span<const KernelSymbol> functions() const { return functions_; }
  bool has_addresses() const { return !functions_.empty() && functions_.back().address != 0; }

  std::vector<const KernelSymbol*> named(std::string_view name) const;
  const KernelSymbol* containing(uint64_t address) const;
  // The distance to the next symbol, where that is known.
  std::optional<uint64_t> size_of(const KernelSymbol& symbol) const;

 private:
  std::unique_ptr<std::string> text_;  // The symbols' names point into this text.
  std::vector<KernelSymbol> functions_;
  mutable std::vector<const KernelSymbol*> by_name_;  // Built once named() has been called often.
  mutable int scans_ = 0;
};

}  // namespace sonde
