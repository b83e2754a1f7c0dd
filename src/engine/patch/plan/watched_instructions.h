// Finds the single instructions that the agent must know of, in code that may have no name to know it by.
//
// The C library's ways of installing a seccomp filter or switching stacks are functions, which are hooked by
// name. Other code does the same with a few instructions of its own: sandboxes make their system calls
// inline, and every coroutine library has its own switch.
#pragma once

#include <vector>

#include "agent/shared/arena.h"
#include "agent/shared/plan.h"
#include "symbols/code/object_code.h"

namespace sonde::patch {

struct WatchedInstruction {
  uint64_t address;
  uint32_t unit;
  agent::Service service;
};

// In order of address. Stack switches are watched only in a mode that keeps frames.
std::vector<WatchedInstruction> find_watched_instructions(const ObjectCode& code, agent::Mode mode);

}  // namespace sonde::patch
