#include "engine/patch/plan/unpatched_code.h"

#include <algorithm>

#include "symbols/code/instruction.h"

namespace sonde::patch {
namespace {

// By unit: whether a kernel probe on the unpatched functions would have to look at it.
std::vector<bool> units_left_to_kernel(const ObjectPlan& plan, const ObjectCode& code) {
  std::vector<bool> families(code.units().size());
  for (const UnpatchedFunction& function : plan.unpatched) {
    if (const CodeUnit* unit = code.unit_at(function.address)) families[unit->family] = true;
  }
  std::vector<const CodeUnit*> pending;
  for (const CodeUnit& unit : code.units()) {
    if (families[unit.family]) pending.push_back(&unit);
  }
  std::vector<bool> chosen(code.units().size());
  while (!pending.empty()) {
    const CodeUnit& unit = *pending.back();
    pending.pop_back();
    if (chosen[code.index_of(unit)]) continue;
    chosen[code.index_of(unit)] = true;
    for (const Instruction& instruction : decode_range(code.elf(), unit.start, unit.end)) {
      const CodeUnit* target = instruction.is_direct_branch() && !instruction.is_call()
                                   ? code.unit_at(instruction.target)
                                   : nullptr;
      if (target != nullptr && target != &unit && target->symbols.empty()) pending.push_back(target);
    }
  }
  return chosen;
}

}  // namespace

void describe_unpatched_code(ObjectPlan& plan, const ObjectCode& code, std::span<const agent::Patch> patches,
                             const Windows& windows) {
  if (plan.unpatched.empty()) return;
  const std::vector<bool> chosen = units_left_to_kernel(plan, code);
  for (const CodeUnit& unit : code.units()) {
    if (chosen[code.index_of(unit)]) plan.unpatched_code.push_back({unit.start, unit.end});
  }
  const auto add = [&](uint64_t start, uint64_t end) {
    const auto next = std::ranges::upper_bound(plan.unpatched_code, start, {}, &ObjectCode::Extent::end);
    if (next != plan.unpatched_code.end() && next->start < end) plan.patched.push_back({start, end});
  };
  for (const agent::Patch& patch : patches) add(patch.address, patch.address + patch.size);
  for (const auto& [start, window] : windows.by_start) add(start, window.end());
}

}  // namespace sonde::patch
