// Turns a thread's registers and stack into the hooked functions that it is in.
#pragma once

#include <vector>

#include "engine/patch/sampling/sampled_program.h"

namespace sonde::patch {

struct ThreadState {
  pid_t pid;
  pid_t tid;
  unwind::State registers;
  Bytes stack;  // From the stack pointer up.
  // For a blocked thread, only the program counter and the stack pointer are known, and nothing is copied.
  bool is_blocked = false;
};

struct WalkedStack {
  Activity activity = Activity::running;  // A thread that is hooking has no frames.
  std::vector<FunctionId> frames;         // The innermost first, with the marks of samples.h.
};

// `most_functions` ends the walk early.
WalkedStack walk_stack(SampledProgram& program, const ThreadState& thread, size_t most_functions = SIZE_MAX);

}  // namespace sonde::patch
