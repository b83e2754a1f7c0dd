#include "engine/patch/sampling/alignment.h"

#include <algorithm>

#include "engine/patch/sampling/sampled_times.h"
#include "port/agent_offsets.h"

namespace sonde::patch {
namespace {

class Aligner {
 public:
  Aligner(const CallTree& timed, NodeId node) : timed_(timed), next_(node) {}

  Alignment run(const CallTree& stacks, NodeId stack) {
    constexpr size_t kUsualDepth = 32;
    result_.steps.reserve(kUsualDepth);
    bool is_whole = true;
    for (; stack != CallTree::kRoot && is_whole; stack = stacks[stack].parent) {
      const FunctionId frame = stacks[stack].function;
      is_whole = frame != frame::kTruncated && take(frame);
    }
    // If the stack is cut short, the counted calls outside the last matched call have no known place.
    if (!has_matched_) place_pending();
    if (is_whole && has_matched_) {
      skip_to(CallTree::kRoot);
      place_pending();
    }
    result_.start = next_;
    std::ranges::reverse(result_.steps);
    std::ranges::reverse(result_.counted);
    return std::move(result_);
  }

 private:
  // Takes the next frame outwards. False if the path has nothing more to match the stack with.
  bool take(FunctionId frame) {
    const FunctionId function = frame & ~frame::kBehindThunk;
    if (frame == function && frame != frame::kThunk) {
      pending_.push_back(function);
      return true;
    }
    if (next_ == CallTree::kRoot || timed_[next_].function == kFoldedMarker)
      return frame != frame::kThunk || std::exchange(has_matched_thunk_, false);
    if (frame == frame::kThunk) {
      // The timed call behind this thunk has jumped to a counted function.
      if (!has_matched_thunk_) match(next_);
      has_matched_thunk_ = false;
    } else if (const NodeId node = find(function); node != CallTree::kRoot) {
      match(node);
      has_matched_thunk_ = true;
    } else {
      pending_.push_back(function);
    }
    return true;
  }

  // Finds the function's node on the path, passing over timed calls that tail-called the one matched last.
  NodeId find(FunctionId function) const {
    NodeId node = next_;
    for (int tries = has_matched_ ? MAX_TAIL_CALLS : 1; tries > 0 && node != CallTree::kRoot; --tries) {
      if (timed_[node].function == function) return node;
      node = timed_[node].parent;
    }
    return CallTree::kRoot;
  }

  void skip_to(NodeId node) {
    for (; next_ != node; next_ = timed_[next_].parent)
      result_.steps.push_back({timed_[next_].function, next_});
  }

  void place_pending() {
    if (!has_matched_) result_.counted = std::exchange(pending_, {});
    for (const FunctionId function : pending_) result_.steps.push_back({function, CallTree::kRoot});
    pending_.clear();
  }

  void match(NodeId node) {
    skip_to(node);
    place_pending();
    skip_to(timed_[node].parent);
    has_matched_ = true;
  }

  const CallTree& timed_;
  NodeId next_;                      // The innermost timed call that has no place yet.
  std::vector<FunctionId> pending_;  // The counted calls since the last match.
  bool has_matched_ = false;
  // The timed call that the next thunk on the stack stands for has already been matched with a frame.
  bool has_matched_thunk_ = false;
  Alignment result_;
};

}  // namespace

Alignment align(const CallTree& timed, NodeId node, const CallTree& stacks, NodeId stack) {
  return Aligner{timed, node}.run(stacks, stack);
}

}  // namespace sonde::patch
