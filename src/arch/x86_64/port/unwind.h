// One step up a stack. It is freestanding, so that sonde and the agent share it; the BPF unwinder mirrors it.
#pragma once

#include <cstdint>

namespace sonde::unwind {

// How to find the frame's address (DWARF's CFA), which is the stack pointer from before its call.
enum class Kind : uint8_t {
  unknown,                // There is no table, so the frame pointer is tried.
  frame_pointer,          // Go's frame pointer. Zero ends the chain, which may lead to another stack.
  callers_frame_pointer,  // The same in a function without a frame, so the step passes over its caller.
  outermost,
  by_stack_pointer,
  by_frame_pointer,
  by_base,
  through_frame_pointer,  // A realigned frame keeps its address beneath rbp.
  linkage,                // In a procedure linkage table, whose entries push a word part of the way through.
  signal,                 // The interrupted registers lie on the stack.
};

struct Rule {
  int32_t offset = 16;
  uint16_t rbp = 2;  // How many words beneath the frame's address it was saved, or zero if it was not.
  uint8_t rbx = 0;
  Kind kind = Kind::unknown;
};

// The rule for code that has not yet made a frame.
constexpr Rule kWithoutFrame{8, 0, 0, Kind::by_stack_pointer};

// A rule that holds from `address` up to the next row's address.
struct Row {
  uint32_t address;
  Rule rule;
};

struct State {
  uint64_t pc;  // Within the instruction, so one short of a return address.
  uint64_t sp;
  uint64_t fp;    // rbp.
  uint64_t base;  // rbx.
};

// All sixteen general registers, by DWARF's numbers. Only a thread's innermost frame has them.
struct Registers {
  uint64_t words[16];
};

// perf events number the registers in their own way. These are its numbers for the members of a State, and
// for the words of Registers.
constexpr int kPerfStateRegisters[] = {8, 7, 6, 1};
constexpr int kPerfGeneralRegisters[] = {0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23};
// The registers that unwinding takes, as sample_regs_user.
constexpr uint64_t kUnwindingRegisters = 1 << 1 | 1 << 6 | 1 << 7 | 1 << 8;
// With these, the few frames that are found by another register can be unwound too.
constexpr uint64_t kGeneralRegisters = 0x1ff | 0xff << 16;

constexpr uint32_t kMostFrames = 1024;
// Offsets within a ucontext_t.
constexpr uint64_t kSignalRbp = 120;
constexpr uint64_t kSignalRbx = 128;
constexpr uint64_t kSignalRsp = 160;
constexpr uint64_t kSignalRip = 168;

enum class Outcome { stepped, ended, stuck };

// Moves `state` to the caller's frame. read(address, word) must be false for memory that cannot be read.
template <typename Read>
Outcome step(Rule rule, State& state, Read read) {
  uint64_t frame = static_cast<uint64_t>(int64_t{rule.offset});
  switch (rule.kind) {
    case Kind::outermost: return Outcome::ended;
    case Kind::signal: {
      const uint64_t context = state.sp;
      return read(context + kSignalRbp, state.fp) && read(context + kSignalRbx, state.base) &&
                     read(context + kSignalRsp, state.sp) && read(context + kSignalRip, state.pc)
                 ? Outcome::stepped
                 : Outcome::stuck;
    }
    case Kind::linkage: frame = (state.pc & 15) >= 11 ? 16 : 8; [[fallthrough]];
    case Kind::by_stack_pointer: frame += state.sp; break;
    case Kind::frame_pointer:
    case Kind::callers_frame_pointer:
      if (state.fp == 0) return Outcome::ended;
      state.sp = state.fp;
      [[fallthrough]];
    case Kind::unknown:
    case Kind::by_frame_pointer: frame += state.fp; break;
    case Kind::by_base: frame += state.base; break;
    case Kind::through_frame_pointer:
      if (!read(state.fp + frame, frame) || !read(state.fp, state.fp)) return Outcome::stuck;
  }
  uint64_t back = 0;
  if (frame <= state.sp || !read(frame - 8, back)) return Outcome::stuck;
  // Tables do not say when an epilogue has popped a register.
  const auto restore = [&](uint64_t words, uint64_t& value) {
    return words == 0 || frame - words * 8 < state.sp || read(frame - words * 8, value);
  };
  if (!restore(rule.rbp, state.fp) || !restore(rule.rbx, state.base)) return Outcome::stuck;
  state.sp = frame;
  state.pc = back - 1;
  if (back != 0) return Outcome::stepped;
  return rule.kind == Kind::unknown ? Outcome::stuck : Outcome::ended;
}

}  // namespace sonde::unwind
