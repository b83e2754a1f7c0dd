// Merges a sampled stack with the path of timed calls that it was taken in, to get the whole call path.
//
// Neither is complete. The path lacks the counted calls. The stack has those, but lacks a timed function that
// has tail-called another, and may lack its outer part. A timed call returns through a thunk, so each thunk
// on the stack marks a frame that is also on the path. The two are matched at those frames, from the
// innermost outwards, and the counted calls are placed between them.
#pragma once

#include <vector>

#include "engine/patch/sampling/samples.h"

namespace sonde::patch {

struct Alignment {
  struct Step {
    FunctionId function;
    NodeId timed;  // Its node among the timed calls; the root for a counted call.

    bool operator==(const Step&) const = default;
  };

  NodeId start = CallTree::kRoot;   // The timed call that the steps follow. The root if the stack is whole.
  std::vector<Step> steps;          // The outermost first, as far as the innermost timed call.
  std::vector<FunctionId> counted;  // The calls beneath that one.
};

Alignment align(const CallTree& timed, NodeId node, const CallTree& stacks, NodeId stack);

}  // namespace sonde::patch
