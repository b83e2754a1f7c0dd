#include "symbols/code/object_code.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "symbols/code/instruction.h"
#include "symbols/elf/debug_file.h"

namespace sonde {
namespace {

// Of several names for one address, prefer the one that a programmer would have written: `malloc` to
// `__libc_malloc` and `__GI___libc_malloc`.
auto preference(const Symbol& symbol) {
  const bool mangled = symbol.name.starts_with("_Z");
  const size_t underscores = mangled ? 0 : symbol.name.find_first_not_of('_');
  const bool retired = symbol.name == "cfree" || symbol.name == "gsignal" || symbol.name == "index" ||
                       symbol.name == "rindex" || symbol.name == "bcmp" || symbol.name == "llseek";
  return std::tuple{symbol.address,     retired,    symbol.binding == STB_LOCAL, underscores,
                    symbol.name.size(), symbol.name};
}

bool is_linkage_table(const ElfFile& elf, uint64_t address) {
  return std::ranges::any_of(elf.sections(), [&](const Section& section) {
    return address - section.address < section.bytes.size() &&
           (section.name.starts_with(".plt") || section.name == ".iplt");
  });
}

}  // namespace

std::unique_ptr<ObjectCode> ObjectCode::read(ElfFile elf, const std::string& root) {
  std::optional<ElfFile> debug = elf.has_symbol_table() ? std::nullopt : find_debug_file(elf, root);
  return read_with(std::move(elf), std::move(debug));
}

std::unique_ptr<ObjectCode> ObjectCode::read_with(ElfFile elf, std::optional<ElfFile> debug,
                                                  std::span<const Extent> only) {
  return std::unique_ptr<ObjectCode>{new ObjectCode{std::move(elf), std::move(debug), only}};
}

std::unique_ptr<ObjectCode> ObjectCode::read_alone(ElfFile elf) {
  return read_with(std::move(elf), std::nullopt);
}

ObjectCode::ObjectCode(ElfFile elf, std::optional<ElfFile> debug, std::span<const Extent> only)
    : elf_(std::move(elf)),
      debug_(std::move(debug)),
      frames_(elf_),
      source_of_symbols_(elf_, debug_ ? &*debug_ : nullptr),
      symbols_(source_of_symbols_.take_list()) {
  const auto extent_at = [&](uint64_t start) -> const Extent* {
    const auto found = std::ranges::lower_bound(only, start, {}, &Extent::start);
    return found != only.end() && found->start == start ? &*found : nullptr;
  };
  const auto is_left_out = [&](uint64_t start) { return !only.empty() && extent_at(start) == nullptr; };
  std::erase_if(symbols_, [&](const Symbol& symbol) { return is_left_out(symbol.address); });
  symbols_.shrink_to_fit();
  const std::vector<uint32_t> named_files = add_named_units();

  // Merge in a unit for each unwind entry that no named unit covers.
  std::vector<CodeUnit> named = std::exchange(units_, {});
  units_.reserve(named.size() + frames_.entries().size());
  std::vector<uint32_t> files;
  size_t next = 0;
  const auto add_named_up_to = [&](uint64_t address) {
    for (; next < named.size() && named[next].start <= address; ++next) {
      units_.push_back(std::move(named[next]));
      files.push_back(named_files[next]);
    }
  };
  for (const FrameEntry& entry : frames_.entries()) {
    add_named_up_to(entry.start);
    const bool covered =
        !units_.empty() && (entry.start == units_.back().start || entry.end <= units_.back().end);
    if (covered || is_left_out(entry.start) || !elf_.is_code(entry.start) ||
        is_linkage_table(elf_, entry.start))
      continue;
    units_.push_back({entry.start, entry.end, {}, {}});
    files.push_back(0);
  }
  add_named_up_to(UINT64_MAX);

  // Give each unit an end that is within its section and before the next unit.
  for (size_t i = 0; i < units_.size(); ++i) {
    CodeUnit& unit = units_[i];
    unit.frame = frames_.entry_for(unit.start);
    const uint64_t limit = std::min(i + 1 < units_.size() ? units_[i + 1].start : UINT64_MAX,
                                    unit.start + elf_.bytes_at(unit.start).size());
    // Start-up code and assembly often give no size.
    if (unit.end <= unit.start) unit.end = unit.frame != nullptr ? unit.frame->end : limit;
    unit.end = std::min(unit.end, limit);
    for (const Section& section : elf_.sections()) {
      const bool holds =
          (section.flags & SHF_EXECINSTR) != 0 && unit.start - section.address < section.bytes.size();
      if (holds) unit.end = std::min(unit.end, section.address + section.bytes.size());
    }
    if (const Extent* extent = extent_at(unit.start)) unit.end = std::min(unit.end, extent->end);
  }
  assign_families(files);
}

// Returns the source file of each unit's best symbol.
std::vector<uint32_t> ObjectCode::add_named_units() {
  std::vector<const Symbol*> functions;
  for (const Symbol& symbol : symbols_) {
    const bool function = symbol.type == STT_FUNC || symbol.type == STT_GNU_IFUNC;
    if (function && elf_.is_code(symbol.address) && !symbol.name.ends_with("$plt"))
      functions.push_back(&symbol);
  }
  std::ranges::sort(functions, [](const Symbol* a, const Symbol* b) {
    return a->address != b->address ? a->address < b->address : preference(*a) < preference(*b);
  });
  units_.reserve(functions.size());
  std::vector<uint32_t> files;
  for (const Symbol* symbol : functions) {
    if (units_.empty() || units_.back().start != symbol->address) {
      units_.push_back({symbol->address, symbol->address, {}, {}});
      files.push_back(symbol->file);
    }
    CodeUnit& unit = units_.back();
    unit.end = std::max(unit.end, symbol->address + symbol->size);
    std::vector<std::string_view>& names = symbol->type == STT_GNU_IFUNC ? unit.resolves : unit.symbols;
    if (names.empty() || names.back() != symbol->name) names.push_back(symbol->name);
  }
  return files;
}

// A clone is local to its source file. It belongs to that file's static function of the name if there
// is one, and otherwise to the global one.
void ObjectCode::assign_families(const std::vector<uint32_t>& files) {
  absl::flat_hash_map<std::pair<std::string_view, uint32_t>, uint32_t> families;
  families.reserve(units_.size());
  std::vector<uint32_t> clones;
  for (uint32_t i = 0; i < units_.size(); ++i) {
    CodeUnit& unit = units_[i];
    unit.family = i;
    for (const std::string_view symbol : unit.symbols) {
      const CloneName name = split_clone_suffix(symbol);
      const bool best = symbol.data() == unit.symbols.front().data();
      if (best) unit.piece = name.piece;
      // With link-time optimisation, static functions of one name differ only by this suffix.
      if (name.origin.size() != symbol.size() &&
          !symbol.substr(0, symbol.rfind('.')).ends_with(".lto_priv")) {
        if (best) clones.push_back(i);
        continue;
      }
      const std::string_view key = without_rust_hash(symbol);
      const auto [place, added] = families.try_emplace({key, key.size() == symbol.size() ? files[i] : 0}, i);
      if (best) unit.family = units_[place->second].family;
    }
  }
  for (const uint32_t i : clones) {
    const std::string_view symbol = units_[i].symbols.front();
    const std::string_view key = without_rust_hash(split_clone_suffix(symbol).origin);
    const size_t private_suffix = symbol.find(".lto_priv.");
    auto found = families.end();
    if (private_suffix != std::string_view::npos) {
      found = families.find(std::pair{symbol.substr(0, symbol.find('.', private_suffix + 10)), files[i]});
    }
    if (found == families.end()) found = families.find(std::pair{key, files[i]});
    if (found == families.end()) found = families.find(std::pair{key, 0U});
    if (found == families.end()) found = families.try_emplace({key, files[i]}, i).first;
    units_[i].family = units_[found->second].family;
  }
}

void ObjectCode::guess_missing_units() {
  constexpr uint64_t kLongestPadding = 64;
  const Section* text = elf_.section(".text");
  if (text == nullptr || !stripped()) return;
  std::vector<Extent> gaps;
  uint64_t covered = text->address;
  const auto add_gap_before = [&](uint64_t end) {
    end = std::min(end, text->address + text->bytes.size());
    if (end <= covered + kLongestPadding) return;
    // The padding is left out, since a hook on the function before may need it.
    uint64_t start = covered;
    for (const Instruction& instruction : decode_range(elf_, covered, covered + kLongestPadding)) {
      if (instruction.role != Role::no_op && instruction.flow != Flow::trap) break;
      start = instruction.end();
    }
    gaps.push_back({start, end});
  };
  for (const CodeUnit& unit : units_) {
    add_gap_before(unit.start);
    covered = std::max(covered, unit.end);
  }
  add_gap_before(UINT64_MAX);
  if (gaps.empty()) return;

  std::set<uint64_t> called;
  const auto add_calls_in = [&](uint64_t start, uint64_t end) {
    for (const Instruction& instruction : decode_range(elf_, start, end)) {
      if (instruction.flow == Flow::call) called.insert(instruction.target);
    }
  };
  for (const CodeUnit& unit : units_) add_calls_in(unit.start, unit.end);
  for (const Extent& gap : gaps) add_calls_in(gap.start, gap.end);
  for (const Extent& gap : gaps) {
    for (uint64_t start = gap.start; start < gap.end; start = units_.back().end) {
      const auto next = called.upper_bound(start);
      units_.push_back({start, next != called.end() ? std::min(*next, gap.end) : gap.end, {}, {}});
      units_.back().is_guessed = true;
    }
  }
  // A stripped object has no clones' names by which its units could form families.
  std::ranges::sort(units_, {}, &CodeUnit::start);
  for (CodeUnit& unit : units_) unit.family = index_of(unit);
}

const CodeUnit* ObjectCode::unit_at(uint64_t address) const {
  const auto after = std::ranges::upper_bound(units_, address, {}, &CodeUnit::start);
  return after != units_.begin() && address < std::prev(after)->end ? &*std::prev(after) : nullptr;
}

}  // namespace sonde
