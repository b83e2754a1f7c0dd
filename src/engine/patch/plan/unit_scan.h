#pragma once

#include <functional>

#include "engine/patch/plan/code_scan.h"

namespace sonde::patch {

struct Findings {
  std::vector<Branch> branches;
  std::vector<Branch> slot_branches;
  std::vector<Reference> references;
};

// Decodes one unit, adding to `findings`. `pointers` are the object's relocated words, by address.
UnitFacts scan_unit(const ObjectCode& code, const CodeUnit& unit, std::span<const Pointer> pointers,
                    Findings& findings);

// The targets of all the unit's jump tables. Nothing unless a table is found for each indirect jump.
std::optional<std::vector<uint64_t>> all_switch_cases(const ObjectCode& code, const CodeUnit& unit);

// Calls found(from, to) for every byte sequence that would be a 32-bit jump or call if an instruction
// began there. Far quicker than decoding, and misses none.
void for_each_possible_branch(const Segment& segment, const std::function<void(uint64_t, uint64_t)>& found);

}  // namespace sonde::patch
