#include "engine/patch/plan/code_scan.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <atomic>
#include <numeric>

#include "base/parallel.h"
#include "engine/patch/plan/unit_scan.h"
#include "symbols/elf/elf_pages.h"

namespace sonde::patch {
namespace {

constexpr uint64_t kShortBranchReach = 160;
constexpr uint64_t kBytesPerTask = 32 << 10;
constexpr size_t kTasksPerRelease = 128;

template <typename Item>
std::span<const Item> with_targets_in(const std::vector<Item>& items, uint64_t start, uint64_t end) {
  const auto first = std::ranges::lower_bound(items, start, {}, &Item::to);
  return {first, std::find_if(first, items.end(), [&](const Item& item) { return item.to >= end; })};
}

template <typename Item>
void append(std::vector<Item>& to, const std::vector<Item>& from) {
  to.insert(to.end(), from.begin(), from.end());
}

// Drops all calls of a whole function but the first. They are most of the branches, and add no information.
class RepeatedCalls {
 public:
  explicit RepeatedCalls(const ObjectCode& code) : is_called_(code.units().size()) {
    // One implementation of an IFUNC may call another, and such a call is redirected.
    if (!std::ranges::all_of(code.units(), [](const CodeUnit& unit) { return unit.resolves.empty(); }))
      return;
    entries_.reserve(code.units().size());
    for (const CodeUnit& unit : code.units()) {
      if (unit.piece == Piece::whole) entries_.emplace(unit.start, code.index_of(unit));
    }
  }

  // Several threads may ask at once.
  bool is_repeated(const Branch& branch) {
    const auto entry = branch.flow == Flow::call ? entries_.find(branch.to) : entries_.end();
    if (entry == entries_.end()) return false;
    std::atomic<bool>& is_called = is_called_[entry->second];
    return is_called.load(std::memory_order_relaxed) || is_called.exchange(true);
  }

 private:
  absl::flat_hash_map<uint64_t, uint32_t> entries_;
  std::vector<std::atomic<bool>> is_called_;
};

}  // namespace

CodeScan::CodeScan(const ObjectCode& code, std::span<const uint32_t> hooked,
                   std::span<const uint32_t> watched)
    : code_(code), pointers_(code.elf().relocated_pointers()), facts_(code.units().size()) {
  // Only all of the code can show that a unit without a name is called.
  const bool everything =
      hooked.size() > code.units().size() / 4 ||
      std::ranges::any_of(hooked, [&](uint32_t unit) { return code.units()[unit].symbols.empty(); });
  std::vector<uint32_t> wanted{hooked.begin(), hooked.end()};
  wanted.insert(wanted.end(), watched.begin(), watched.end());
  std::ranges::sort(wanted);
  wanted.erase(std::unique(wanted.begin(), wanted.end()), wanted.end());
  std::vector<uint32_t> units = wanted;
  if (everything) {
    units.resize(code.units().size());
    std::iota(units.begin(), units.end(), 0);
  }
  for (; !units.empty(); units = unscanned_jump_targets()) scan_units(units);
  if (!everything) scan_units(units_near(wanted));
  add_data_references();
  pointers_ = std::vector<Pointer>{};
  std::ranges::sort(branches_, {}, &Branch::to);
  std::ranges::sort(references_, {}, &Reference::to);
  spread_along_jumps();
}

void CodeScan::scan_units(const std::vector<uint32_t>& units) {
  std::vector<size_t> task_starts{0};
  uint64_t bytes = 0;
  for (size_t i = 0; i < units.size(); ++i) {
    bytes += code_.units()[units[i]].end - code_.units()[units[i]].start;
    if (bytes < kBytesPerTask && i + 1 < units.size()) continue;
    task_starts.push_back(i + 1);
    bytes = 0;
  }
  std::vector<Findings> findings(task_starts.size() - 1);
  RepeatedCalls calls{code_};
  parallel_for(findings.size(), [&](size_t task) {
    for (size_t i = task_starts[task]; i < task_starts[task + 1]; ++i) {
      facts_[units[i]] = scan_unit(code_, code_.units()[units[i]], pointers_, findings[task]);
    }
    std::erase_if(findings[task].branches, [&](const Branch& branch) { return calls.is_repeated(branch); });
    findings[task].branches.shrink_to_fit();
    if (task % kTasksPerRelease == kTasksPerRelease - 1) release_pages(code_.elf());
  });
  size_t branches = branches_.size();
  for (const Findings& found : findings) branches += found.branches.size();
  branches_.reserve(branches);
  for (const Findings& found : findings) {
    append(branches_, found.branches);
    append(slot_branches_, found.slot_branches);
    append(references_, found.references);
  }
}

std::vector<uint32_t> CodeScan::unscanned_jump_targets() const {
  std::vector<uint32_t> units;
  if (std::ranges::all_of(facts_, &UnitFacts::scanned)) return units;
  for (const Branch& branch : branches_) {
    const CodeUnit* unit = branch.flow == Flow::call ? nullptr : code_.unit_at(branch.to);
    if (unit != nullptr && !facts(*unit).scanned) units.push_back(code_.index_of(*unit));
  }
  std::ranges::sort(units);
  units.erase(std::unique(units.begin(), units.end()), units.end());
  return units;
}

// The unscanned units that may branch into the middle of a scanned one, or to a wanted .part.
std::vector<uint32_t> CodeScan::units_near(std::span<const uint32_t> wanted) const {
  const std::vector<CodeUnit>& units = code_.units();
  std::vector<bool> chosen(units.size());
  std::vector<bool> families(units.size());
  for (const uint32_t index : wanted) {
    families[units[index].family] = true;
    const uint64_t start = units[index].start;
    for (size_t i = index; i < units.size() && units[i].start < start + kShortBranchReach; ++i)
      chosen[i] = true;
    for (size_t i = index; i > 0 && units[i - 1].end + kShortBranchReach > start; --i) chosen[i - 1] = true;
  }
  // A patch may spill into a neighbour, so branches into those matter too. This filter has a bit for
  // each 64 bytes of them, and spares most branches a search.
  constexpr size_t kFilterSize = 1 << 20;
  std::vector<bool> filter(kFilterSize);
  const std::vector<bool> neighbours = chosen;
  for (size_t i = 0; i < units.size(); ++i) {
    if (families[units[i].family]) chosen[i] = true;
    if (!neighbours[i]) continue;
    for (uint64_t block = units[i].start / 64; block <= units[i].end / 64; ++block)
      filter[block % kFilterSize] = true;
  }
  for (const Segment& segment : code_.elf().segments()) {
    if (!segment.executable() || wanted.empty()) continue;
    for_each_possible_branch(segment, [&](uint64_t from, uint64_t to) {
      const CodeUnit* target = filter[to / 64 % kFilterSize] ? code_.unit_at(to) : nullptr;
      if (target == nullptr || target->start == to || !neighbours[code_.index_of(*target)]) return;
      if (const CodeUnit* source = code_.unit_at(from)) chosen[code_.index_of(*source)] = true;
    });
  }
  std::vector<uint32_t> near;
  for (uint32_t i = 0; i < units.size(); ++i) {
    if (chosen[i] && !facts_[i].scanned) near.push_back(i);
  }
  return near;
}

void CodeScan::add_data_references() {
  const ElfFile& elf = code_.elf();
  const auto add = [&](uint64_t address, Reference::Kind kind) {
    if (elf.is_code(address)) references_.push_back({address, kind});
  };
  for (const Pointer& pointer : pointers_) add(pointer.value, Reference::Kind::certain);
  for (const Symbol& symbol : code_.symbols()) {
    if (symbol.type == STT_NOTYPE) add(symbol.address, Reference::Kind::certain);
  }
  add(elf.entry_point(), Reference::Kind::certain);
  if (elf.position_independent() && !elf.dynamic_value(DT_RELR)) return;
  for (const Segment& segment : elf.segments()) {
    const bool holds_pointers = elf.position_independent() ? (segment.flags & PF_W) != 0 : true;
    if (!holds_pointers) continue;
    Cursor words{segment.bytes, "a segment"};
    words.bytes(-segment.address % sizeof(uint64_t));
    while (words.remaining() >= sizeof(uint64_t)) add(words.read<uint64_t>(), Reference::Kind::possible);
  }
}

// A jump hands the return address on, to a cold block or a tail-called function, so the code that jumps
// inherits its target's hazards.
void CodeScan::spread_along_jumps() {
  for (bool UnitFacts::*fact : {&UnitFacts::reads_return_address, &UnitFacts::switches_stack}) {
    std::vector<const CodeUnit*> pending;
    for (const CodeUnit& unit : code_.units()) {
      if (facts(unit).*fact) pending.push_back(&unit);
    }
    while (!pending.empty()) {
      const CodeUnit& unit = *pending.back();
      pending.pop_back();
      for (const Branch& branch : branches_into(unit.start, unit.end)) {
        const CodeUnit* source = branch.flow == Flow::call ? nullptr : code_.unit_at(branch.from);
        if (source != nullptr && !std::exchange(facts_[code_.index_of(*source)].*fact, true))
          pending.push_back(source);
      }
    }
  }
}

std::span<const Branch> CodeScan::branches_into(uint64_t start, uint64_t end) const {
  return with_targets_in(branches_, start, end);
}

std::span<const Reference> CodeScan::references_into(uint64_t start, uint64_t end) const {
  return with_targets_in(references_, start, end);
}

}  // namespace sonde::patch
