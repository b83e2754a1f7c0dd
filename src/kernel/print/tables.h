// What printing a record takes from the kernel that wrote it.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <optional>
#include <string>

#include "base/text_buffer.h"

namespace sonde::print {

struct Symbol {
  std::string_view name;  // Empty if there is none.
  std::string_view module;
  uint64_t offset = 0;
};

struct Tables {
  uint32_t long_size = 8;
  // Computes as libtraceevent does, where that differs from C, and lets traced text break lines.
  bool is_compatible = false;
  std::function<Symbol(uint64_t address)> symbol_at = [](uint64_t) { return Symbol{}; };
  // Finds the value of a name, such as an enumerator, that the kernel left in a format.
  std::function<std::optional<uint64_t>(std::string_view name)> constant = [](std::string_view) {
    return std::nullopt;
  };
  absl::flat_hash_map<uint64_t, std::string> strings;  // The kernel's constant strings, by address.

  // Writes text from a record so that it is safe for a terminal, but keeps a final line feed.
  void put_traced(TextBuffer& out, std::string_view text) const {
    if (is_compatible) return out.put_printable_lines(text);
    const bool ends_line = text.ends_with('\n');
    out.put_printable(text.substr(0, text.size() - (ends_line ? 1 : 0)));
    if (ends_line) out.put('\n');
  }
};

}  // namespace sonde::print
