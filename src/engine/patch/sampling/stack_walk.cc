#include "engine/patch/sampling/stack_walk.h"

#include <algorithm>

#include "base/process_memory.h"
#include "engine/patch/sampling/stack_memory.h"

namespace sonde::patch {
namespace {

using unwind::Kind;
using unwind::kWithoutFrame;

constexpr FunctionId kUnhooked = 0;
constexpr uint64_t kWordSize = sizeof(uint64_t);
// Marks a register whose value is unknown. No real frame has this address.
constexpr uint64_t kUnknownRegister = 1;

class StackWalker {
 public:
  StackWalker(SampledProgram& program, const ThreadState& thread)
      : program_(program),
        pid_(thread.pid),
        tid_(thread.tid),
        state_(thread.registers),
        memory_(thread.tid, thread.registers.sp, thread.stack) {
    if (thread.is_blocked) state_.fp = state_.base = kUnknownRegister;
  }

  WalkedStack walk(size_t most_functions) {
    const Activity activity = activity_here();
    if (activity == Activity::hooking) return {activity};
    // Within a switch of context the stack is not yet the timed call's, so that call keeps this time.
    if (unwind::State here = state_; site_of(here).place.function == kSwitchOfContext) return {};
    bool is_whole = false;
    size_t copied_frames = 0;
    for (uint32_t depth = 0; depth < agent::kMaxFrames && functions_ < most_functions; ++depth) {
      const unwind::Outcome outcome = take_frame();
      if (!memory_.has_read_process()) copied_frames = frames_.size();
      is_whole = outcome == unwind::Outcome::ended;
      if (outcome != unwind::Outcome::stepped || frames_.size() >= kMostFrames) break;
    }
    if (!memory_.is_consistent()) {
      frames_.resize(std::max(copied_frames, first_frames_));
      is_whole = false;
    }
    if (!is_whole) frames_.push_back(frame::kTruncated);
    return {activity, std::move(frames_)};
  }

 private:
  static constexpr size_t kMostFrames = 4096;

  struct Site {
    SampledObject::Place place;
    SampledProgram::Code code;

    FunctionId numbered(uint32_t function) const {
      return function >= kSwitchOfContext ? kUnhooked : code.first_function + function;
    }
  };

  Activity activity_here() {
    if (program_.is_in_agent(state_.pc)) return Activity::hooking;
    const SampledProgram::Code code = program_.code_at(pid_, state_.pc);
    if (!code.stub_offset || code.object == nullptr) return Activity::running;
    const StubPosition* stub = code.object->stub_at(*code.stub_offset);
    if (stub == nullptr || stub->part == StubPart::hook) return Activity::hooking;
    return stub->part == StubPart::counter ? Activity::counting : Activity::running;
  }

  // A stub is taken for the instruction that it stands in for.
  Site site_of(unwind::State& state) {
    Site site{{}, program_.code_at(pid_, state.pc)};
    SampledObject* object = site.code.object;
    if (object == nullptr) return site;
    if (site.code.stub_offset) {
      const StubPosition* stub = object->stub_at(*site.code.stub_offset);
      if (stub != nullptr) state.sp += stub->pushed;
      if (stub == nullptr || stub->original == 0) return {{.rule = kWithoutFrame}};
      state.pc = site.code.base + stub->original;
    }
    site.place = object->at(state.pc - site.code.base);
    return site;
  }

  bool is_return_address(uint64_t address) {
    if (program_.behind_thunk(address)) return true;
    unwind::State state{address - 1};
    return site_of(state).place.ends_call;
  }

  // The kernel does not tell a blocked thread's frame pointer. It lies just beneath the return address, which
  // is the first one above the room that the function's prologue made.
  void find_frame_pointer(const Site& site) {
    constexpr uint64_t kFarthest = 64 << 10;
    const SampledObject* object = site.code.object;
    const uint64_t start =
        state_.sp + (object != nullptr ? object->least_frame_size(state_.pc - site.code.base) : 0);
    for (uint64_t at = start, word = 0; at < start + kFarthest && memory_.read(at + kWordSize, word);
         at += kWordSize) {
      if (!is_return_address(word)) continue;
      state_.fp = at;
      return;
    }
  }

  void add_function(FunctionId function, bool is_behind_thunk) {
    if (function == kUnhooked) return;
    frames_.push_back(function | (is_behind_thunk ? frame::kBehindThunk : 0));
    ++functions_;
  }

  // Finds the import that a callee has tail-called, given that the call has led to `pc` in another object. Of
  // several, it is the one that begins nearest before `pc`.
  FunctionId import_behind(const Site& call, uint64_t pc) {
    FunctionId nearest = kUnhooked;
    std::optional<uint64_t> least_distance;
    for (const SampledObject::Import& import :
         call.code.object->tail_called_imports(call.place.callee_address)) {
      uint64_t start = 0;
      read_process(tid_, call.code.base + import.slot, &start, sizeof start);
      if (least_distance && pc - start >= *least_distance) continue;
      least_distance = pc - start;
      nearest = call.numbered(import.function);
    }
    return nearest;
  }

  // A coroutine's outermost return address is a function's first instruction, and follows no call.
  bool is_end_of_coroutine(const Site& site) {
    if (is_innermost_ || site.place.rule.kind != Kind::unknown || site.place.ends_call) return false;
    unwind::State next{state_.pc + 1};
    return site_of(next).place.rule.kind != Kind::unknown;
  }

  // Adds the functions of the present frame, and steps to its caller.
  unwind::Outcome take_frame() {
    Site site = site_of(state_);
    if (is_end_of_coroutine(site)) return unwind::Outcome::ended;
    const uint64_t pc = state_.pc;
    // Code such as clone's has no unwind table, and no frame either.
    if (uint64_t top = 0; std::exchange(is_innermost_, false) && site.place.rule.kind == Kind::unknown &&
                          memory_.read(state_.sp, top) && is_return_address(top))
      site.place.rule = kWithoutFrame;
    const Kind kind = site.place.rule.kind;
    if (state_.fp == kUnknownRegister && (kind == Kind::by_frame_pointer || kind == Kind::unknown))
      find_frame_pointer(site);
    const unwind::Outcome outcome =
        unwind::step(site.place.rule, state_,
                     [&](uint64_t address, uint64_t& word) { return memory_.read(address, word); });
    const bool has_returned = outcome == unwind::Outcome::stepped && kind != Kind::signal;
    const std::optional<uint64_t> real = has_returned ? program_.behind_thunk(state_.pc) : std::nullopt;
    if (real) state_.pc = *real - 1;
    const FunctionId function = site.numbered(site.place.function);
    add_function(function, real.has_value());
    if (first_frames_ == 0) first_frames_ = frames_.size();
    if (!has_returned) return outcome;

    memory_.note_return_address(state_.sp - kWordSize);
    // If the call went to another function than this frame's, that callee has jumped here, by a tail call or
    // through an import. It is added as a frame too.
    unwind::State caller = state_;
    const Site call = site_of(caller);
    if (function == kUnhooked && site.code.object != call.code.object && call.place.callee_address != 0) {
      const FunctionId import = import_behind(call, pc);
      if (import != call.numbered(call.place.callee)) add_function(import, real.has_value());
    }
    if (const FunctionId callee = call.numbered(call.place.callee); callee != function)
      add_function(callee, real.has_value());
    if (real) frames_.push_back(frame::kThunk);
    return outcome;
  }

  SampledProgram& program_;
  pid_t pid_;
  pid_t tid_;
  unwind::State state_;
  StackMemory memory_;
  std::vector<FunctionId> frames_;
  size_t first_frames_ = 0;  // The innermost frames, which are kept even if the stack proves inconsistent.
  size_t functions_ = 0;
  bool is_innermost_ = true;
};

}  // namespace

WalkedStack walk_stack(SampledProgram& program, const ThreadState& thread, size_t most_functions) {
  return StackWalker{program, thread}.walk(most_functions);
}

}  // namespace sonde::patch
