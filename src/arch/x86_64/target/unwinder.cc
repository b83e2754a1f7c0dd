#include "target/code/unwinder.h"

#include <array>

#include "port/machine.h"
#include "symbols/unwind/frame_scan.h"

namespace sonde {

using unwind::Outcome;
using unwind::Rule;

class Unwinder::Walk {
 public:
  Walk(Unwinder& owner, const AddressSpace& space, const CopiedThread& thread)
      : owner_(owner),
        binaries_(owner.binaries_),
        stack_(owner.stack_),
        space_(space),
        thread_(thread),
        state_(thread.state),
        is_interrupted_(thread.is_innermost) {}

  // Returns why the stack is truncated, or nothing if the walk reaches the outermost frame.
  std::optional<Truncation> run() {
    while (stack_.addresses.size() < unwind::kMostFrames) {
      const CodePlace place = space_.place_of(state_.pc);
      stack_.stopped_at = state_.pc;
      if (place.binary == 0 && !stack_.addresses.empty()) return cause_at_last_frame();
      Rule rule = binaries_.rule_at(place);
      if (rule.kind == unwind::Kind::unknown && is_planted_return(place)) rule.kind = unwind::Kind::outermost;
      if (rule.kind == unwind::Kind::unknown && is_in_sigreturn(place)) rule.kind = unwind::Kind::signal;
      stack_.addresses.push_back(state_.pc);
      const Outcome outcome = step(place, rule);
      stack_.rules.push_back(rule);
      if (outcome == Outcome::ended) return std::nullopt;
      if (outcome == Outcome::stuck)
        return missing_address_ && follow_chain(place, rule) ? std::nullopt : failure();
      if (rule.kind == unwind::Kind::callers_frame_pointer) add_skipped_caller(state_.pc);
      is_interrupted_ = rule.kind == unwind::Kind::signal;
    }
    return Truncation::too_deep;
  }

 private:
  // An address in a file, as the file's own tables have it.
  struct Code {
    const ElfFile& elf;
    uint64_t address;
  };

  std::optional<Code> code_at(CodePlace place) {
    const ElfFile* elf = binaries_.file(place.binary);
    const std::optional<uint64_t> address = elf != nullptr ? elf->address_of(place.address) : std::nullopt;
    return address ? std::optional{Code{*elf, *address}} : std::nullopt;
  }

  bool read(uint64_t address, uint64_t& word) {
    if (!thread_.memory.read(address, word)) {
      missing_address_ = address;
      return false;
    }
    const uint64_t page = address & -port::kPageSize;
    if (stack_.pages.empty() || stack_.pages.back() != page) stack_.pages.push_back(page);
    return true;
  }

  // The state stays as it is if the step is stuck.
  Outcome follow(Rule rule) {
    unwind::State next = state_;
    const Outcome outcome =
        unwind::step(rule, next, [this](uint64_t address, uint64_t& word) { return read(address, word); });
    if (outcome == Outcome::stepped) state_ = next;
    return outcome;
  }

  // Steps to the caller by the first method that works. It changes `rule` if it finds a better one.
  Outcome step(CodePlace place, Rule& rule) {
    missing_address_.reset();
    if (rule.kind != unwind::Kind::unknown) {
      const Outcome outcome = follow(rule);
      return outcome == Outcome::stuck && step_by_registers(place) ? Outcome::stepped : outcome;
    }
    if (step_by_registers(place)) return Outcome::stepped;
    if (missing_address_) return Outcome::stuck;
    if (is_new_thread(place)) return Outcome::ended;
    if (const std::optional<Rule> found = scan(place)) {
      const unwind::State before = state_;
      const Outcome outcome = follow(*found);
      if (missing_address_ || (outcome == Outcome::stepped && is_return_address(state_.pc + 1))) {
        rule = *found;
        return outcome;
      }
      state_ = before;
    }
    return follow(rule);
  }

  const unwind::Registers* registers_here() const {
    return stack_.addresses.size() == 1 ? thread_.registers : nullptr;
  }

  bool step_by_registers(CodePlace place) {
    const std::optional<Code> code = registers_here() != nullptr ? code_at(place) : std::nullopt;
    return code && binaries_.rules(place.binary)
                       ->step_by_registers(code->address, *registers_here(), state_,
                                           [this](uint64_t at, uint64_t& word) { return read(at, word); });
  }

  // The signal trampoline ends with its system call, so a thread in the kernel is just past its unwind entry.
  bool is_in_sigreturn(CodePlace place) {
    return is_interrupted_ &&
           binaries_.rule_at({place.binary, place.address - 1}).kind == unwind::Kind::signal;
  }

  // clone() has no unwind entry after its system call, where a new thread has nothing on its stack.
  bool is_new_thread(CodePlace place) {
    constexpr size_t kRax = 0;
    if (registers_here() == nullptr || registers_here()->words[kRax] != 0) return false;
    const std::optional<Code> code = code_at(place);
    return code && follows_system_call(code->elf, code->address);
  }

  std::optional<Rule> scan(CodePlace place) {
    const auto [known, is_new] = owner_.rules_from_code_.try_emplace(place);
    if (const std::optional<Code> code = is_new ? code_at(place) : std::nullopt)
      known->second = rule_from_code(code->elf, *binaries_.rules(place.binary),
                                     code->address + (is_interrupted_ ? 0 : 1), !is_interrupted_);
    return known->second;
  }

  // Whether a call ends at the address. Generated code cannot be read, so any address in it is accepted.
  bool is_return_address(uint64_t address) {
    const CodePlace place = space_.place_of(address);
    const std::optional<Code> code = code_at(place);
    return code ? call_before(code->elf, code->address).has_value() : place.binary != 0;
  }

  // Whoever makes a coroutine's stack gives its first function a return address that follows no call.
  bool is_planted_return(CodePlace place) {
    if (is_interrupted_ || stack_.rules.empty() || stack_.rules.back().kind == unwind::Kind::unknown)
      return false;
    return binaries_.file(place.binary) != nullptr && !is_return_address(state_.pc + 1);
  }

  // A step from a function that uses its caller's frame pointer passes over that caller. The call instruction
  // at the address reached still names it, if the call is direct.
  void add_skipped_caller(uint64_t reached) {
    const std::optional<Code> code = code_at(space_.place_of(reached));
    const std::optional<CallSite> call = code ? call_before(code->elf, code->address + 1) : std::nullopt;
    if (!call || call->callee == 0) return;
    const uint64_t callee = reached + (call->callee - code->address);
    stack_.addresses.push_back(callee);
    stack_.rules.push_back(binaries_.rule_at(space_.place_of(callee)));
  }

  enum class FramePointer { none, own, callers };

  // Says whose frame the frame pointer points at, while the function at `place` runs.
  FramePointer frame_pointer_of(CodePlace place, Rule rule) {
    if (rule.kind == unwind::Kind::callers_frame_pointer) return FramePointer::callers;
    if (rule.kind == unwind::Kind::unknown || rule.kind == unwind::Kind::frame_pointer ||
        (rule.kind == unwind::Kind::by_frame_pointer && rule.offset == Rule{}.offset))
      return FramePointer::own;
    const UnwindRules* rules = binaries_.rules(place.binary);
    const std::optional<Code> code = code_at(place);
    if (!code || !rules->is_go_code(code->address)) return FramePointer::none;
    return rule.rbp != 0 ? FramePointer::own : FramePointer::callers;
  }

  // The part of the kernel's chain that lies beyond the current frame pointer.
  std::span<const uint64_t> rest_of_chain() const {
    std::span<const uint64_t> rest = thread_.chain;
    for (uint64_t frame = thread_.state.fp; frame != state_.fp; rest = rest.subspan(1)) {
      uint64_t back = 0;
      if (rest.empty() || !thread_.memory.read(frame + sizeof back, back) || back != rest.front() ||
          !thread_.memory.read(frame, frame))
        return {};
    }
    return rest;
  }

  // Continues the stack by the kernel's chain, and returns whether that reaches the outermost frame. The
  // chain is not bound to the copy, or to one stack: Go's leads from the system stack to the goroutine's. It
  // is right for as long as each function keeps a frame pointer.
  bool follow_chain(CodePlace place, Rule rule) {
    for (const uint64_t back : rest_of_chain()) {
      const FramePointer pointer = frame_pointer_of(place, rule);
      place = space_.place_of(back - 1);
      if (pointer == FramePointer::none || place.binary == 0) return false;
      if (pointer == FramePointer::callers) add_skipped_caller(back - 1);
      rule = binaries_.rule_at(place);
      stack_.addresses.push_back(back - 1);
      stack_.rules.push_back(rule);
      if (rule.kind == unwind::Kind::outermost) return true;
    }
    return false;
  }

  std::optional<Truncation> failure() {
    // Without a rule, the frame pointer may hold any number. The copy is blamed only for a nearby address.
    constexpr uint64_t kLargestStack = 8 << 20;
    const bool is_guess = binaries_.rule_at(space_.place_of(state_.pc)).kind == unwind::Kind::unknown;
    if (!missing_address_ || (is_guess && *missing_address_ + port::kRedZone - state_.sp > kLargestStack))
      return cause_at_last_frame();
    stack_.wanted = missing_address_;
    return Truncation::beyond_copy;
  }

  Truncation cause_at_last_frame() {
    return truncation_of(std::array{space_.place_of(stack_.addresses.back())}, binaries_);
  }

  Unwinder& owner_;
  Binaries& binaries_;
  UnwoundStack& stack_;
  const AddressSpace& space_;
  const CopiedThread& thread_;
  unwind::State state_;
  bool is_interrupted_;  // state_.pc is the next instruction to run, and is not within a call.
  std::optional<uint64_t> missing_address_;  // The address that the current step could not read.
};

const UnwoundStack& Unwinder::unwind(const AddressSpace& space, const CopiedThread& thread) {
  stack_.addresses.clear();
  stack_.rules.clear();
  stack_.pages.clear();
  stack_.wanted.reset();
  stack_.truncation = Walk{*this, space, thread}.run();
  return stack_;
}

}  // namespace sonde
