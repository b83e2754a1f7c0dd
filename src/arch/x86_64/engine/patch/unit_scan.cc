#include "engine/patch/plan/unit_scan.h"

#include <algorithm>

#include "port/machine.h"

namespace sonde::patch {
namespace {

constexpr int64_t kWord = 8;

// Guesses an unwind table for code that has none, by adding up its pushes and adjustments in order.
std::vector<FrameRow> guess_rows(std::span<const Instruction> code) {
  std::vector<FrameRow> rows{{code.front().address, kWord, port::kStackPointer, false}};
  int64_t deepest = kWord;
  for (const Instruction& instruction : code) {
    FrameRow row = rows.back();
    row.address = instruction.end();
    if (instruction.role == Role::push) row.cfa_offset += kWord;
    if (instruction.role == Role::pop) row.cfa_offset -= kWord;
    if (instruction.role == Role::adjust_stack) row.cfa_offset -= instruction.immediate;
    if (instruction.role == Role::set_frame && row.cfa_offset == 2 * kWord)
      row.cfa_register = port::kFramePointer;
    deepest = std::max(deepest, row.cfa_offset);
    if (!instruction.falls_through()) row.cfa_offset = deepest;
    rows.push_back(row);
    if (row.cfa_register == port::kFramePointer) break;
  }
  return rows;
}

bool touches_return_address(const Instruction& instruction, const FrameRow& row) {
  if (instruction.role == Role::pop)
    return row.cfa_register == port::kStackPointer && row.cfa_offset == kWord;
  if (instruction.indexed || instruction.role == Role::load_address || instruction.role == Role::fence ||
      instruction.role == Role::no_op) {
    return false;
  }
  if (instruction.base == Base::rsp)
    return row.cfa_register == port::kStackPointer && instruction.displacement == row.cfa_offset - kWord;
  if (instruction.base != Base::rbp) return false;
  // A function that realigns its stack keeps a copy of the return address in the usual place.
  if (row.cfa_register == FrameRow::kExpression) return instruction.displacement == kWord;
  return row.cfa_register == port::kFramePointer && instruction.displacement == row.cfa_offset - kWord;
}

class UnitScanner {
 public:
  UnitScanner(const ObjectCode& code, const CodeUnit& unit, std::span<const Pointer> pointers,
              Findings& findings)
      : code_(code), unit_(unit), pointers_(pointers), findings_(findings) {}

  UnitFacts scan() {
    facts_.scanned = true;
    const std::vector<Instruction> instructions = decode_range(code_.elf(), unit_.start, unit_.end);
    facts_.undecodable = instructions.empty() || instructions.back().end() != unit_.end;
    if (instructions.empty()) return facts_;
    facts_.reads_flags_at_entry =
        reads_flags_first(code_.elf().bytes_at(unit_.start).first(unit_.end - unit_.start));
    const std::vector<FrameRow> rows =
        unit_.frame != nullptr ? code_.frames().rows(*unit_.frame) : guess_rows(instructions);
    auto row = rows.begin();
    for (const Instruction& instruction : instructions) {
      note_targets(instruction);
      if (rows.empty()) continue;
      while (row + 1 != rows.end() && (row + 1)->address <= instruction.address) ++row;
      note_stack_use(instruction, *row);
    }
    if (facts_.jumps_indirectly) read_jump_tables();
    return facts_;
  }

  std::optional<std::vector<uint64_t>> all_cases() const {
    // A function that forms no address of data has no table, and its indirect jumps lead out of it.
    const bool may_have_table =
        unit_.piece == Piece::cold || !facts_.entry_frame ||
        !std::ranges::all_of(tables_, [&](uint64_t address) { return inside(address); });
    return tables_found_ >= indirect_jumps_ || !may_have_table ? std::optional{cases_} : std::nullopt;
  }

 private:
  bool inside(uint64_t address) const { return address >= unit_.start && address < unit_.end; }
  bool worth_keeping(uint64_t target) const { return !inside(target) || target < unit_.start + kEntryReach; }

  void note_stack_use(const Instruction& instruction, const FrameRow& row) {
    if (instruction.address == unit_.start) {
      facts_.entry_frame = row.cfa_register == port::kStackPointer && row.cfa_offset == kWord;
      facts_.outermost = row.outermost;
    }
    if (row.outermost) return;
    facts_.reads_return_address |= touches_return_address(instruction, row);
    const uint32_t moved = 1U << instruction.moved_register;
    if (instruction.role == Role::save_stack) stack_copies_ |= moved;
    // With a frame pointer, or from a copy of rsp, such a load only frees a variable-length array.
    facts_.switches_stack |= instruction.role == Role::load_stack &&
                             row.cfa_register == port::kStackPointer && (stack_copies_ & moved) == 0;
  }

  void note_targets(const Instruction& instruction) {
    const Branch branch{instruction.address, instruction.target, instruction.size, instruction.flow,
                        instruction.short_form};
    if (instruction.is_direct_branch()) {
      if (worth_keeping(branch.to)) findings_.branches.push_back(branch);
      return;
    }
    const uint64_t address = instruction.memory_address();
    const bool indirect = instruction.flow == Flow::indirect_jump || instruction.flow == Flow::indirect_call;
    if (indirect && instruction.base == Base::rip) {
      findings_.slot_branches.push_back(branch);
      findings_.slot_branches.back().to = address;
      return;
    }
    facts_.jumps_indirectly |= instruction.flow == Flow::indirect_jump;
    indirect_jumps_ += instruction.flow == Flow::indirect_jump ? 1 : 0;
    if (address != 0 && (instruction.role == Role::load_address || instruction.indexed)) {
      tables_.push_back(address);
      if (code_.elf().is_code(address) && instruction.base == Base::rip) {
        findings_.references.push_back({address, Reference::Kind::certain});
      }
    } else if (!code_.elf().position_independent() && code_.elf().is_code(instruction.immediate)) {
      findings_.references.push_back(
          {static_cast<uint64_t>(instruction.immediate), Reference::Kind::possible});
    }
  }

  uint64_t absolute_entry(Cursor& table) const {
    const auto relocated = std::ranges::lower_bound(pointers_, table.position(), {}, &Pointer::address);
    const bool found = relocated != pointers_.end() && relocated->address == table.position();
    const auto word = table.read<uint64_t>();
    return found ? relocated->value : word;
  }

  // A case lies in the function or in a block that was moved out of it.
  bool could_be_case(uint64_t target) const {
    if (target >= unit_.start && target <= unit_.end) return true;
    const CodeUnit* other = code_.unit_at(target);
    return other != nullptr && (other->symbols.empty() || other->family == unit_.family);
  }

  // Tries each address that the function forms as a table of offsets and as a table of addresses. A table
  // with no entry inside this function is taken for a table of other functions.
  void read_jump_tables() {
    std::ranges::sort(tables_);
    tables_.erase(std::unique(tables_.begin(), tables_.end()), tables_.end());
    for (size_t i = 0; i < tables_.size(); ++i) {
      const uint64_t start = tables_[i];
      Bytes bytes = code_.elf().bytes_at(start);
      if (i + 1 < tables_.size())
        bytes = bytes.first(std::min<uint64_t>(bytes.size(), tables_[i + 1] - start));
      for (const bool relative : {true, false}) {
        std::vector<uint64_t> cases;
        for (Cursor table{bytes, "a jump table", start}; !table.at_end();) {
          const uint64_t target = relative ? start + table.read<int32_t>() : absolute_entry(table);
          if (!table.ok() || !could_be_case(target)) break;
          cases.push_back(target);
        }
        if (std::ranges::none_of(cases,
                                 [&](uint64_t target) { return inside(target) && target != unit_.start; }))
          continue;
        ++tables_found_;
        cases_.insert(cases_.end(), cases.begin(), cases.end());
        for (const uint64_t target : cases) {
          // A switch's unreachable default points just past the function, where the next may begin.
          if (worth_keeping(target) && target != unit_.end)
            findings_.references.push_back({target, Reference::Kind::jump_table});
        }
      }
    }
  }

  const ObjectCode& code_;
  const CodeUnit& unit_;
  std::span<const Pointer> pointers_;
  Findings& findings_;
  UnitFacts facts_;
  uint32_t stack_copies_ = 0;  // A bit for each register that has held rsp.
  std::vector<uint64_t> tables_;
  std::vector<uint64_t> cases_;
  size_t tables_found_ = 0;
  size_t indirect_jumps_ = 0;
};

}  // namespace

UnitFacts scan_unit(const ObjectCode& code, const CodeUnit& unit, std::span<const Pointer> pointers,
                    Findings& findings) {
  return UnitScanner{code, unit, pointers, findings}.scan();
}

std::optional<std::vector<uint64_t>> all_switch_cases(const ObjectCode& code, const CodeUnit& unit) {
  Findings findings;
  UnitScanner scanner{code, unit, {}, findings};
  scanner.scan();
  return scanner.all_cases();
}

void for_each_possible_branch(const Segment& segment, const std::function<void(uint64_t, uint64_t)>& found) {
  const Bytes bytes = segment.bytes;
  for (size_t at = 1; at + 5 <= bytes.size(); ++at) {
    const bool plain = (bytes[at] & 0xfe) == 0xe8;
    const bool conditional = bytes[at - 1] == 0x0f && (bytes[at] & 0xf0) == 0x80;
    if (!plain && !conditional) continue;
    int32_t distance = 0;
    std::memcpy(&distance, &bytes[at + 1], sizeof distance);
    found(segment.address + at, segment.address + at + 5 + distance);
  }
}

}  // namespace sonde::patch
