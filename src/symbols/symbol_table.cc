#include "symbols/symbol_table.h"

#include <algorithm>
#include <map>

#include "base/lines.h"
#include "base/text.h"
#include "port/machine.h"
#include "symbols/code/linkage.h"

namespace sonde {
namespace {

// Of several names for an address, the one that a programmer would have written comes first.
auto order_of(const Symbol& symbol) {
  return std::tuple{symbol.address,
                    symbol.size == 0,
                    symbol.binding == STB_LOCAL,
                    symbol.name.find_first_not_of('_'),
                    symbol.binding == STB_WEAK,
                    symbol.name.size(),
                    symbol.name};
}

}  // namespace

SymbolTable::SymbolTable(const ElfFile& elf, const ElfFile* debug) : source_(elf, debug) {
  std::vector<Symbol> symbols = source_.take_list();
  std::erase_if(symbols, [&](const Symbol& symbol) {
    const bool is_function = symbol.type == STT_FUNC || symbol.type == STT_GNU_IFUNC;
    const bool is_label =
        symbol.type == STT_NOTYPE && !symbol.name.starts_with('$') && !symbol.name.starts_with(".L");
    return symbol.name.empty() || !(is_function || is_label) || !elf.is_code(symbol.address);
  });
  // On 32-bit ARM, the lowest bit of an address marks Thumb code.
  for (Symbol& symbol : symbols) symbol.address &= elf.machine() == EM_ARM ? ~uint64_t{1} : ~uint64_t{0};
  std::ranges::sort(symbols, [](const Symbol& a, const Symbol& b) {
    return a.address != b.address ? a.address < b.address : order_of(a) < order_of(b);
  });
  uint64_t covered = 0;
  for (const Symbol& symbol : symbols) {
    const bool is_alias = !ranges_.empty() && ranges_.back().start == symbol.address;
    if (is_alias || (symbol.size == 0 && symbol.address < covered)) continue;
    // A symbol without a size extends to the next symbol.
    ranges_.push_back(
        {symbol.address, symbol.size != 0 ? symbol.address + symbol.size : UINT64_MAX, symbol.name});
    covered = std::max(covered, symbol.address + symbol.size);
  }
  if (elf.machine() == port::kElfMachine) add_linkage_entries(elf);
}

void SymbolTable::add_linkage_entries(const ElfFile& elf) {
  constexpr uint64_t kEntrySize = 16;
  std::map<uint64_t, std::string_view> imports;
  for (const Import& import : elf.imports()) imports[import.slot] = import.name;
  const auto symbols = static_cast<ptrdiff_t>(ranges_.size());
  for (const LinkageEntry& entry : linkage_entries(elf)) {
    const uint64_t start = entry.address & ~uint64_t{7};
    if (const auto found = imports.find(entry.slot); found != imports.end())
      ranges_.push_back(
          {start, start + kEntrySize, names_.emplace_back(fmt::format("{}@plt", found->second))});
  }
  const auto by_start = [](const NamedRange& a, const NamedRange& b) { return a.start < b.start; };
  std::sort(ranges_.begin() + symbols, ranges_.end(), by_start);
  std::inplace_merge(ranges_.begin(), ranges_.begin() + symbols, ranges_.end(), by_start);
}

SymbolTable::SymbolTable(std::string_view map) {
  const auto number = [](std::string_view word) {
    return parse_number(word.substr(word.starts_with("0x") ? 2 : 0), 16);
  };
  constexpr size_t kLongestLine = 64 << 10;
  for (std::string_view rest = names_.emplace_back(map); !rest.empty();) {
    const std::string_view line = take_line(rest).substr(0, kLongestLine);
    const std::vector<std::string_view> words = words_of(line);
    if (words.size() < 3) continue;
    const std::optional<uint64_t> start = number(words[0]);
    const std::optional<uint64_t> size = number(words[1]);
    if (start && size)
      ranges_.push_back({*start, *start + *size, trimmed(line.substr(words[2].data() - line.data()))});
  }
  std::ranges::stable_sort(ranges_, {}, &NamedRange::start);
}

const NamedRange* SymbolTable::find(uint64_t address) const {
  const auto after = std::ranges::upper_bound(ranges_, address, {}, &NamedRange::start);
  return after != ranges_.begin() && address < std::prev(after)->end ? &*std::prev(after) : nullptr;
}

std::string SymbolTable::function_name(std::string_view symbol) {
  std::string name = demangle(symbol, Parameters::omit);
  if (name == symbol) return name;
  if (!overloads_) {
    std::vector<std::string_view> symbols;
    symbols.reserve(ranges_.size());
    for (const NamedRange& range : ranges_) symbols.push_back(range.name);
    overloads_.emplace(symbols);
  }
  return overloads_->has(name) ? demangle(split_clone_suffix(symbol).origin, Parameters::show) : name;
}

}  // namespace sonde
