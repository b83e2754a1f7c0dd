#include "symbols/kallsyms.h"

#include <algorithm>

#include "base/lines.h"
#include "base/text.h"

namespace sonde {

// Each line is "ADDRESS TYPE NAME", and then "\t[MODULE]" if it is in one.
KernelSymbols::KernelSymbols(std::string text, Keep keep)
    : text_(std::make_unique<std::string>(std::move(text))) {
  constexpr size_t kLongestLine = 1024;
  for (std::string_view rest = *text_; !rest.empty();) {
    const std::string_view line = take_line(rest).substr(0, kLongestLine);
    const size_t space = line.find(' ');
    if (space == std::string_view::npos || line.size() < space + 4) continue;
    // Neither an absolute value nor one of ARM's mapping symbols, such as "$x", names an address.
    const char kind = line[space + 1];
    if (keep == Keep::code ? std::string_view{"tTwW"}.find(kind) == std::string_view::npos
                           : kind == 'A' || kind == 'a' || line[space + 3] == '$')
      continue;
    KernelSymbol symbol{parse_number(line.substr(0, space), 16).value_or(0), line.substr(space + 3), {}};
    if (const size_t tab = symbol.name.find("\t["); tab != std::string_view::npos) {
      symbol.module = symbol.name.substr(tab + 2, symbol.name.size() - tab - 3);
      symbol.name = symbol.name.substr(0, tab);
    }
    const bool generated = symbol.module == "bpf" || symbol.module.starts_with("__builtin__");
    const bool padding = symbol.name.starts_with("__pfx_") || symbol.name.starts_with("__cfi_");
    if (keep == Keep::everything || (!generated && !padding)) functions_.push_back(symbol);
  }
  // Only the symbols of modules are out of order.
  const auto by_address = [](const KernelSymbol& a, const KernelSymbol& b) { return a.address < b.address; };
  const auto unsorted = std::is_sorted_until(functions_.begin(), functions_.end(), by_address);
  std::stable_sort(unsorted, functions_.end(), by_address);
  std::inplace_merge(functions_.begin(), unsorted, functions_.end(), by_address);
}

std::vector<const KernelSymbol*> KernelSymbols::named(std::string_view name) const {
  // One scan is far quicker than sorting, and a wildcard asks thousands of times.
  constexpr int kMostScans = 16;
  std::vector<const KernelSymbol*> found;
  if (++scans_ <= kMostScans) {
    for (const KernelSymbol& symbol : functions_) {
      if (symbol.name == name) found.push_back(&symbol);
    }
    return found;
  }
  if (by_name_.empty()) {
    for (const KernelSymbol& symbol : functions_) by_name_.push_back(&symbol);
    std::ranges::stable_sort(by_name_, {}, &KernelSymbol::name);
  }
  return {std::ranges::lower_bound(by_name_, name, {}, &KernelSymbol::name),
          std::ranges::upper_bound(by_name_, name, {}, &KernelSymbol::name)};
}

const KernelSymbol* KernelSymbols::containing(uint64_t address) const {
  const auto after = std::ranges::upper_bound(functions_, address, {}, &KernelSymbol::address);
  return after == functions_.begin() || !has_addresses() ? nullptr : &*std::prev(after);
}

std::optional<uint64_t> KernelSymbols::size_of(const KernelSymbol& symbol) const {
  const auto after = std::ranges::upper_bound(functions_, symbol.address, {}, &KernelSymbol::address);
  return after == functions_.end() ? std::nullopt : std::optional{after->address - symbol.address};
}

}  // namespace sonde
