// Lays a sampled stack beside the path of timed calls that it was taken in.
//
// The path lacks the counted calls. The stack has those, but lacks a timed function that has jumped to
// another, and may lack its outer part. The thunks on the stack show where the two meet.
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

  NodeId start =
      CallTree::kRoot;      // The timed call that the steps lead on from. The root if the stack is whole.
  std::vector<Step> steps;  // The outermost first, as far as the innermost timed call.
  std::vector<FunctionId> counted;  // The calls beneath that one.
};

Alignment align(const CallTree& timed, NodeId node, const CallTree& stacks, NodeId stack);

}  // namespace sonde::patch
