#include "engine/patch/plan/code_map.h"

#include <algorithm>

#include "symbols/elf/runtimes.h"

namespace sonde::patch {
namespace {

using agent::AddressRange;

// Returns the ranges sorted and merged.
std::vector<AddressRange> without_overlaps(std::vector<AddressRange> ranges) {
  std::ranges::sort(ranges, {}, &AddressRange::start);
  std::vector<AddressRange> apart;
  for (const AddressRange& range : ranges) {
    if (apart.empty() || range.start > apart.back().end) apart.push_back(range);
    apart.back().end = std::max(apart.back().end, range.end);
  }
  return apart;
}

// A linkage entry may begin with a landing mark (endbr64), and then the hook is on the jump after that.
FunctionRange import_range(const ElfFile& elf, const Hook& hook) {
  constexpr uint64_t kLandingMarkSize = 4;
  constexpr uint32_t kSlotJumpSize = 6;
  if (hook.slot != 0) return {hook.slot, sizeof(uint64_t), hook.function};
  const std::vector<Instruction> before = decode_range(elf, hook.address - kLandingMarkSize, hook.address);
  const bool has_mark = !before.empty() && before.front().role == Role::branch_target_marker;
  const uint64_t start = hook.address - (has_mark ? kLandingMarkSize : 0);
  return {start, static_cast<uint32_t>(hook.address - start) + kSlotJumpSize, hook.function};
}

// The function that a block was moved out of. Without a symbol, only the jumps to it tell.
uint32_t owner_of_block(const ObjectCode& code, const CodeScan& scan, const CodeUnit& unit,
                        const std::vector<uint32_t>& by_family) {
  if (unit.piece == Piece::cold) return by_family[unit.family];
  if (!unit.symbols.empty()) return kNoFunction;
  for (const Branch& branch : scan.branches_into(unit.start, unit.end)) {
    const CodeUnit* source = code.unit_at(branch.from);
    if (branch.flow != Flow::call && source != nullptr && by_family[source->family] != kNoFunction)
      return by_family[source->family];
  }
  return kNoFunction;
}

}  // namespace

std::vector<AddressRange> native_code(const ObjectCode& code, const GoCode& go) {
  constexpr uint64_t kLargestGap = 1024;  // Alignment, and start-up code with neither symbol nor table.
  std::vector<AddressRange> ranges;
  uint64_t covered = 0;
  bool joinable = false;
  for (const CodeUnit& unit : code.units()) {
    const bool managed = go.contains(unit.start) || std::ranges::any_of(unit.symbols, is_managed_function);
    if (!managed) {
      covered += unit.end - unit.start;
      if (!joinable || unit.start > ranges.back().end + 4 * kLargestGap) {
        ranges.push_back({ranges.empty() ? unit.start - std::min(unit.start, kLargestGap) : unit.start, 0});
      }
      ranges.back().end = unit.end;
    }
    joinable = !managed;
  }
  if (joinable) ranges.back().end += kLargestGap;
  // These are pieced together by the linker, and have neither a size nor a table. OpenSSL makes a call there.
  for (const char* name : {".init", ".fini"}) {
    if (const Section* section = code.elf().section(name))
      ranges.push_back({section->address, section->address + section->bytes.size()});
  }
  ranges = without_overlaps(std::move(ranges));
  // A stripped object that was built without unwind tables leaves nothing to go by.
  const Section* text = code.elf().section(".text");
  if (code.stripped() && text != nullptr && covered < text->bytes.size() / 2) return {{0, UINT64_MAX}};
  return ranges;
}

std::vector<FunctionRange> map_functions(const ObjectCode& code, const CodeScan& scan,
                                         std::span<const Hook* const> hooks) {
  std::vector<FunctionRange> ranges;
  std::vector<uint32_t> by_unit(code.units().size(), kNoFunction);
  std::vector<uint32_t> by_family(code.units().size(), kNoFunction);
  for (const Hook* hook : hooks) {
    if (switches_context(*hook)) {
      by_unit[code.index_of(*hook->unit)] = kSwitchOfContext;
    } else if (hook->unit == nullptr) {
      ranges.push_back(import_range(code.elf(), *hook));
    } else {
      by_unit[code.index_of(*hook->unit)] = by_family[hook->unit->family] = hook->function;
    }
  }
  for (const CodeUnit& unit : code.units()) {
    uint32_t function = by_unit[code.index_of(unit)];
    if (function == kNoFunction) function = owner_of_block(code, scan, unit, by_family);
    if (function != kNoFunction)
      ranges.push_back({unit.start, static_cast<uint32_t>(unit.end - unit.start), function});
  }
  std::ranges::sort(ranges, {}, &FunctionRange::start);
  return ranges;
}

}  // namespace sonde::patch
