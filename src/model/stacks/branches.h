// Stacks as a tree that is worked out a level at a time, so that what is never shown costs nothing.
#pragma once

#include "model/stacks/stacks.h"

namespace sonde {

enum class Toward { callers, callees };

// The stacks that agree so far.
struct Branch {
  // A stack, and its next frame.
  struct Thread {
    uint32_t stack;
    int32_t next;
  };

  FrameId frame = 0;
  Amount amount;
  std::vector<Thread> threads;
};

// All of a set, before its first frame.
Branch trunk_of(const StackSet& set, Toward toward);

// The heaviest first. The stacks that end at `from` are in none of them.
std::vector<Branch> branches_of(const StackSet& set, const Branch& from, Toward toward);

}  // namespace sonde
