#include "engine/patch/plan/code_map.h"

#include <algorithm>

namespace sonde::patch {
namespace {

// Calls arrive at the entry's landing mark, if it has one, and the hook is on the jump after that.
FunctionRange import_range(const ElfFile& elf, const Hook& hook) {
  constexpr uint64_t kLandingMarkSize = 4;
  constexpr uint32_t kSlotJumpSize = 6;
  if (hook.slot != 0) return {hook.slot, sizeof(uint64_t), hook.function};
  const std::vector<Instruction> before = decode_range(elf, hook.address - kLandingMarkSize, hook.address);
  const bool has_mark = !before.empty() && before.front().role == Role::landing_mark;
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
