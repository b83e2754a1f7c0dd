// Reads an object's machine code for what bears on hooking it: who branches where, whose address is
// taken, and which functions treat their return address as data.
#pragma once

#include <span>
#include <vector>

#include "symbols/code/instruction.h"
#include "symbols/code/object_code.h"

namespace sonde::patch {

// No patch at a function's entry reaches further than this.
constexpr uint64_t kEntryReach = 32;

struct UnitFacts {
  bool scanned = false;
  bool undecodable = false;
  bool entry_frame = false;  // Its first instruction has only a return address on the stack.
  bool outermost = false;    // It has no caller.
  // The next two also hold if the unit jumps to code that does so.
  bool reads_return_address = false;
  bool switches_stack = false;
  bool jumps_indirectly = false;
  bool reads_flags_at_entry = false;
};

struct Branch {
  uint64_t from;
  uint64_t to;  // For a branch through a slot, the slot.
  uint8_t size;
  Flow flow;
  bool short_form;
};

// An address of code, found other than in a direct branch.
struct Reference {
  enum class Kind : uint8_t {
    certain,     // In an instruction, a relocation or a symbol.
    possible,    // A word of data or an immediate, which may be a mere number.
    jump_table,  // A case of a switch.
  };

  uint64_t to;
  Kind kind;
};

class CodeScan {
 public:
  // Scans the units that are to be `hooked` at their entries or `watched` within, and all code that could
  // bear on them.
  CodeScan(const ObjectCode& code, std::span<const uint32_t> hooked, std::span<const uint32_t> watched = {});

  const UnitFacts& facts(const CodeUnit& unit) const { return facts_[code_.index_of(unit)]; }

  // The branches or references with targets in [start, end). A branch within one unit is kept only near its
  // entry, and repeated calls of a whole function are dropped.
  std::span<const Branch> branches_into(uint64_t start, uint64_t end) const;
  std::span<const Reference> references_into(uint64_t start, uint64_t end) const;

  // Calls and jumps through a word at a fixed address, as -fno-plt makes them.
  const std::vector<Branch>& slot_branches() const { return slot_branches_; }

 private:
  void scan_units(const std::vector<uint32_t>& units);
  std::vector<uint32_t> units_near(std::span<const uint32_t> wanted) const;
  std::vector<uint32_t> unscanned_jump_targets() const;
  void add_data_references();
  void spread_along_jumps();

  const ObjectCode& code_;
  std::vector<Pointer> pointers_;
  std::vector<UnitFacts> facts_;
  std::vector<Branch> branches_;
  std::vector<Branch> slot_branches_;
  std::vector<Reference> references_;
};

}  // namespace sonde::patch
