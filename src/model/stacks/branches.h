// A report shows stacks as a tree, but only its heavy parts. So the tree is never built whole: a Branch lists
// the stacks that pass through one node, and is split by their next frames only when that node is expanded.
#pragma once

#include "model/stacks/stacks.h"

namespace sonde {

enum class Toward { callers, callees };

struct Branch {
  // A stack's index in its set, and the index of its next frame.
  struct Position {
    uint32_t stack;
    int32_t next;
  };

  FrameId frame = 0;
  Amount amount;
  std::vector<Position> positions;
};

// The root of the tree, which holds every stack of the set.
Branch trunk_of(const StackSet& set, Toward toward);

// The children of `from`, the heaviest first. The stacks that end at `from` are in none of them.
std::vector<Branch> branches_of(const StackSet& set, const Branch& from, Toward toward);

}  // namespace sonde
