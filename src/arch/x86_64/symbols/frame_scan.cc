#include "symbols/unwind/frame_scan.h"

#include <deque>
#include <set>
#include <utility>

#include "symbols/code/instruction.h"

namespace sonde {
namespace {

using unwind::Rule;

constexpr int64_t kStackWord = 8;

std::optional<Instruction> instruction_at(const ElfFile& elf, uint64_t address) {
  constexpr uint64_t kMostBytes = 15;
  const std::vector<Instruction> decoded = decode_range(elf, address, address + kMostBytes);
  return decoded.empty() ? std::nullopt : std::optional{decoded.front()};
}

// One path through the code. Its offsets are relative to the stack pointer at the start of the scan.
struct CodePath {
  uint64_t address;
  bool follows_call = false;
  int64_t sp = 0;
  int64_t untouched_from = 0;  // The path has pushed nothing at or above this offset.
  std::optional<int64_t> rbp_slot;
  std::optional<int64_t> rbx_slot;

  std::optional<Rule> rule(int64_t frame) const {
    if (frame < kStackWord || frame - kStackWord < untouched_from || !std::in_range<int32_t>(frame))
      return std::nullopt;
    const auto words_beneath = [&](std::optional<int64_t> slot) {
      const int64_t words = slot ? (frame - *slot) / kStackWord : 0;
      return static_cast<uint8_t>(std::in_range<uint8_t>(words) ? words : 0);
    };
    return Rule{static_cast<int32_t>(frame), words_beneath(rbp_slot), words_beneath(rbx_slot),
                unwind::Kind::by_stack_pointer};
  }

  // Applies the instruction to `sp`. Returns false if it moves the stack pointer by an unknown amount.
  bool move_stack(const Instruction& instruction, Bytes code) {
    constexpr uint8_t kPopRbx = 0x5b;
    constexpr uint8_t kPopRbp = 0x5d;
    if (instruction.role == Role::push) {
      untouched_from = std::max(untouched_from, sp);
      sp -= kStackWord;
    } else if (instruction.role == Role::pop) {
      if (sp >= untouched_from && code.front() == kPopRbp) rbp_slot = sp;
      if (sp >= untouched_from && code.front() == kPopRbx) rbx_slot = sp;
      sp += kStackWord;
    } else if (instruction.role == Role::adjust_stack) {
      sp += instruction.immediate;
    } else if (instruction.flow == Flow::next && writes_stack_pointer(code)) {
      return false;
    }
    return true;
  }
};

class FrameScan {
 public:
  FrameScan(const ElfFile& elf, const UnwindRules& rules) : elf_(elf), rules_(rules) {}

  std::optional<Rule> from(const CodePath& first) {
    constexpr size_t kMostInstructions = 1024;
    for (paths_ = {first}; !paths_.empty() && seen_.size() < kMostInstructions;) {
      const CodePath path = paths_.front();
      paths_.pop_front();
      if (!seen_.insert(path.address).second) continue;
      if (const std::optional<Rule> rule = advance(path)) return rule;
    }
    return std::nullopt;
  }

 private:
  // Takes one instruction. Returns a rule if that reveals the frame, and otherwise queues what follows.
  std::optional<Rule> advance(CodePath path) {
    const std::optional<Instruction> instruction = instruction_at(elf_, path.address);
    if (!instruction || rules_.frames().entry_for(path.address) != nullptr) return std::nullopt;
    // What looks like padding or a prologue shows that the call before it never returns.
    const Role role = instruction->role;
    if (path.follows_call &&
        (role == Role::no_op || role == Role::branch_target_marker || role == Role::push))
      return std::nullopt;
    // A jump through a fixed slot is a tail call.
    if (instruction->flow == Flow::return_ ||
        (instruction->flow == Flow::indirect_jump && instruction->base == Base::rip))
      return path.rule(path.sp + kStackWord);
    // A prologue sets the frame pointer just after it has pushed the old one.
    if (role == Role::set_frame) {
      if (path.sp >= path.untouched_from) path.rbp_slot = path.sp;
      return path.rule(path.sp + 2 * kStackWord);
    }
    if (!path.move_stack(*instruction, elf_.bytes_at(path.address))) return std::nullopt;

    path.follows_call = instruction->is_call();
    if (instruction->is_direct_branch() && !instruction->is_call()) {
      path.address = instruction->target;
      if (rules_.frames().entry_for(path.address) != nullptr) {
        const Rule there = rules_.at(path.address);
        const bool is_entry = there.kind == unwind::Kind::linkage ||
                              (there.kind == unwind::Kind::by_stack_pointer && there.offset == kStackWord);
        if (is_entry) return path.rule(path.sp + kStackWord);
      }
      paths_.push_front(path);
    }
    path.address = instruction->end();
    // A call may never return, so the paths without one are tried first.
    if (path.follows_call)
      paths_.push_back(path);
    else if (instruction->falls_through())
      paths_.push_front(path);
    return std::nullopt;
  }

  const ElfFile& elf_;
  const UnwindRules& rules_;
  std::deque<CodePath> paths_;
  std::set<uint64_t> seen_;
};

}  // namespace

std::optional<Rule> rule_from_code(const ElfFile& elf, const UnwindRules& rules, uint64_t address,
                                   bool follows_call) {
  return FrameScan{elf, rules}.from({address, follows_call});
}

std::optional<CallSite> call_before(const ElfFile& elf, uint64_t address) {
  for (const uint64_t size : {5, 2, 3, 4, 6, 7}) {
    const std::optional<Instruction> instruction = instruction_at(elf, address - size);
    if (instruction && instruction->is_call() && instruction->end() == address)
      return CallSite{instruction->flow == Flow::call ? instruction->target : 0};
  }
  return std::nullopt;
}

bool follows_system_call(const ElfFile& elf, uint64_t address) {
  return as_text(elf.bytes_at(address - 2)).starts_with("\x0f\x05");
}

}  // namespace sonde
