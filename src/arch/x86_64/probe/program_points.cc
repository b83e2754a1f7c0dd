#include <algorithm>
#include <map>

#include "port/machine.h"
#include "probe/program_points.h"
#include "symbols/code/go_prologue.h"
#include "symbols/code/instruction.h"
#include "symbols/elf/runtimes.h"

namespace sonde {
namespace {

constexpr int64_t kWord = 8;

// Whether a uprobe can go on the instruction. The kernel refuses lock and most segment prefixes. It takes a
// VEX or EVEX opcode for a plain one, and some releases then emulate the instruction as a jump.
bool can_step(const ElfFile& elf, const Instruction& instruction) {
  constexpr std::string_view kHarmless = "\x66\x67\xf2\xf3\x64\x65";
  constexpr std::string_view kRefused = "\x26\x2e\x36\x3e\xf0\xc4\xc5\x62\x8f\xd5";
  const std::string_view bytes = as_text(elf.bytes_at(instruction.address).first(instruction.size));
  const size_t first = bytes.find_first_not_of(kHarmless);
  return instruction.flow != Flow::trap && first != std::string_view::npos &&
         kRefused.find(bytes[first]) == std::string_view::npos;
}

bool is_plain_return(const ElfFile& elf, const Instruction& instruction) {
  const std::string_view bytes = as_text(elf.bytes_at(instruction.address).first(instruction.size));
  return bytes == "\xc3" || bytes == "\xf3\xc3";
}

// Tells a switch from an indirect tail call. A switch indexes its jump table, or has just added an offset
// from the table to the jump's register.
bool is_switch(const ElfFile& elf, const std::vector<Instruction>& code, size_t jump) {
  if (code[jump].base != Base::none || code[jump].indexed) return code[jump].indexed;
  if (elf.bytes_at(code[jump].address).front() == 0x3e) return true;  // notrack
  for (size_t i = jump; i > 0 && jump - i < 3 && code[i - 1].flow == Flow::next; --i) {
    const Bytes bytes = elf.bytes_at(code[i - 1].address);
    if (code[i - 1].size == 3 && (bytes[0] & 0xf8) == 0x48 && (bytes[1] | 2) == 3 && bytes[2] >= 0xc0)
      return true;
  }
  return false;
}

class PointFinder {
 public:
  PointFinder(const ObjectCode& code, std::span<const CodeUnit* const> entries, bool with_exits)
      : code_(code), entries_(entries), units_(entries.begin(), entries.end()), with_exits_(with_exits) {}

  FunctionPoints find() {
    for (const CodeUnit* entry : entries_) {
      const Result<uint64_t> address = entry_address(code_, *entry);
      if (!address) return {{}, address.error().message};
      starts_[entry->start] = *address;
    }
    found_.on_goroutine =
        is_go(code_.elf()) && !entries_.front()->symbols.empty() && entries_.front()->frame == nullptr;
    if (found_.on_goroutine && is_go_runtime(entries_.front()->symbols.front()))
      found_.untimed_reason = "it is Go's runtime or assembly, which switches stacks";
    // scan() appends the function's cold blocks to units_ as it finds them.
    for (size_t i = 0; i < units_.size(); ++i)
      scan(*units_[i], i < entries_.size() ? units_[i] : entries_.front());
    for (auto& [address, point] : points_) {
      if (!found_.untimed_reason.empty() || !with_exits_) point.leaves = false;
      if (point.enters || point.leaves || point.loops_to_entry) found_.points.push_back(point);
    }
    return std::move(found_);
  }

 private:
  void scan(const CodeUnit& unit, const CodeUnit* entry) {
    const std::vector<Instruction> code = decode_range(code_.elf(), unit.start, unit.end);
    if (code.empty() || code.back().end() != unit.end)
      found_.refusal = "it holds bytes that are not instructions";
    const std::vector<FrameRow> rows =
        unit.frame != nullptr ? code_.frames().rows(*unit.frame) : std::vector<FrameRow>{};
    if (is_outermost(code_, unit)) found_.untimed_reason = "it has no caller to return to";
    for (size_t i = 0; i < code.size(); ++i) {
      const Instruction& now = code[i];
      const auto after = std::ranges::upper_bound(rows, now.address, {}, &FrameRow::address);
      const bool frameless = after == rows.begin() || ((after - 1)->cfa_register == port::kStackPointer &&
                                                       (after - 1)->cfa_offset == kWord);
      ProbePoint point{now.address, now.size, entry,
                       starts_.contains(unit.start) && starts_[unit.start] == now.address};
      if (now.flow == Flow::conditional_jump) point.condition = now.condition;
      point.has_result = now.flow == Flow::return_;
      point.is_plain_return = now.address != unit.start && !point.enters && is_plain_return(code_.elf(), now);
      point.loops_to_entry = loops_to_entry(now, unit);
      const bool jumps_out = now.flow == Flow::indirect_jump
                                 ? !is_switch(code_.elf(), code, i)
                                 : now.is_direct_branch() && !now.is_call() && !stays_within(now, unit);
      point.leaves = point.has_result || (jumps_out && frameless);
      if (point.leaves && !can_step(code_.elf(), now))
        found_.untimed_reason = "the kernel cannot probe one of its exits";
      if (point.loops_to_entry && (now.role == Role::unmovable || !can_step(code_.elf(), now)))
        found_.refusal = "a jump that the kernel cannot probe reaches its entry, and would count as a call";
      if (point.enters || point.leaves || point.loops_to_entry) points_[now.address] = point;
    }
  }

  // Whether a branch reaches an entry without beginning a new call. A recursive call is a new call, and a
  // call of the function's own .part is not.
  bool loops_to_entry(const Instruction& branch, const CodeUnit& from) const {
    const auto after = starts_.upper_bound(branch.target);
    if (!branch.is_direct_branch() || after == starts_.begin() || branch.target > std::prev(after)->second)
      return false;
    const auto [start, probed] = *std::prev(after);
    if (branch.is_call()) return code_.unit_at(start)->piece == Piece::part && from.piece != Piece::part;
    // When Go jumps back after growing its stack, the call has not passed the probe yet.
    return start != from.start ||
           (branch.address >= probed && !(found_.on_goroutine && branch.target == start && probed != start));
  }

  // Whether a jump stays in the function. A block that it newly reaches is queued for scanning.
  bool stays_within(const Instruction& jump, const CodeUnit& from) {
    const CodeUnit* to = code_.unit_at(jump.target);
    if (std::ranges::count(units_, to) > 0) return true;
    if (to == nullptr) return false;
    const bool is_block = to->symbols.empty()
                              ? !why_not_called(code_, *to).empty() || jump.target != to->start
                              : to->family == from.family;
    if (is_block) units_.push_back(to);
    found_.borrows_exits |= is_block && to->family != from.family && why_not_called(code_, *to).empty();
    return is_block;
  }

  const ObjectCode& code_;
  std::span<const CodeUnit* const> entries_;
  std::vector<const CodeUnit*> units_;  // The entries first.
  bool with_exits_;
  std::map<uint64_t, uint64_t> starts_;  // From each entry's start to the address of its probe.
  std::map<uint64_t, ProbePoint> points_;
  FunctionPoints found_;
};

}  // namespace

std::string_view why_not_called(const ObjectCode& code, const CodeUnit& unit) {
  if (!unit.resolves.empty())
    return "its IFUNC selects code outside the object, such as the kernel's vDSO, or by a table";
  if (unit.frame == nullptr) return {};
  if (unit.frame->signal_frame) return "it is the return path of signal handlers";
  const std::vector<FrameRow> rows = code.frames().rows(*unit.frame);
  const auto after = std::ranges::upper_bound(rows, unit.start, {}, &FrameRow::address);
  if (after == rows.begin() || (after - 1)->outermost ||
      ((after - 1)->cfa_register == port::kStackPointer && (after - 1)->cfa_offset == kWord))
    return {};
  return "its unwind table shows that it is not entered by a call";
}

Result<uint64_t> entry_address(const ObjectCode& code, const CodeUnit& unit) {
  if (const std::string_view why = why_not_called(code, unit); !why.empty()) return Error{std::string{why}};
  constexpr uint64_t kReach = 96;
  const uint64_t first = is_go(code.elf()) ? past_go_stack_check(code, unit) : unit.start;
  for (const Instruction& instruction : decode_range(code.elf(), first, std::min(unit.end, first + kReach))) {
    // The kernel emulates a push, and has to single-step an endbr64.
    if (can_step(code.elf(), instruction) && instruction.role != Role::branch_target_marker)
      return instruction.address;
    if (instruction.flow != Flow::next) break;
  }
  return error("the kernel cannot probe its first instructions");
}

bool can_probe_at(const ObjectCode& code, uint64_t address) {
  constexpr uint64_t kLongestInstruction = 15;
  const CodeUnit* unit = code.unit_at(address);
  const std::vector<Instruction> before =
      unit != nullptr
          ? decode_range(code.elf(), unit->start, std::min(unit->end, address + kLongestInstruction))
          : std::vector<Instruction>{};
  const auto found = std::ranges::find(before, address, &Instruction::address);
  return found != before.end() && can_step(code.elf(), *found);
}

std::optional<uint64_t> inlined_entry(const ObjectCode& code, const DebugInfo& debug_info,
                                      const CodePoint& copy) {
  const CodeUnit* unit = code.unit_at(copy.address);
  const std::vector<Instruction> host =
      unit != nullptr ? decode_range(code.elf(), unit->start, unit->end) : std::vector<Instruction>{};
  const auto loops_within_copy = [&](const Instruction& one) {
    return one.is_direct_branch() && !one.is_call() && one.target == copy.address &&
           one.address >= copy.address &&
           std::ranges::count(debug_info.frames_at(one.address), copy.function, &SourceFrame::function) > 0;
  };
  const auto first = std::ranges::find(host, copy.address, &Instruction::address);
  if (first == host.end() || std::ranges::any_of(host, loops_within_copy)) return std::nullopt;
  return first->role == Role::branch_target_marker ? first->end() : first->address;
}

FunctionPoints find_points(const ObjectCode& code, std::span<const CodeUnit* const> entries,
                           bool with_exits) {
  return PointFinder{code, entries, with_exits}.find();
}

bool is_outermost(const ObjectCode& code, const CodeUnit& unit) {
  return unit.frame != nullptr &&
         std::ranges::any_of(code.frames().rows(*unit.frame), [&](const FrameRow& row) {
           return row.outermost && row.address <= unit.start + 4;
         });
}

bool is_loop_head(const ObjectCode& code, const CodeUnit& unit, uint64_t address) {
  return std::ranges::any_of(decode_range(code.elf(), unit.start, unit.end), [&](const Instruction& one) {
    return one.is_direct_branch() && !one.is_call() && one.target == address && one.address >= address;
  });
}

}  // namespace sonde
