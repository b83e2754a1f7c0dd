// What the sampler found in one program, in the arena's own numbers.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <chrono>
#include <cstdint>

#include "model/profile/call_tree.h"

namespace sonde::patch {

// What a thread was doing when it was sampled.
enum class Activity : uint8_t {
  running,
  counting,  // In a counting stub, where an untraced program would not be.
  hooking,   // In the agent.
  blocked,
  awaiting_child,  // Blocked, while a program that it started runs and is profiled.
  awaiting_sonde,  // Blocked, while a program that it started waits for sonde.
};

// A sampled stack is a path of frames in a CallTree. A frame is a function's number with these marks.
namespace frame {
// The frame's return address is a thunk, so it or a function that tail-called it is a timed call.
constexpr FunctionId kBehindThunk = 1U << 31;
// A marker that comes just outside the frames that share such a return address.
constexpr FunctionId kThunk = 1U << 30;
// A marker that comes first in a stack whose outer part could not be read.
constexpr FunctionId kTruncated = kThunk + 1;
}  // namespace frame

inline double nanoseconds_of(std::chrono::steady_clock::duration duration) {
  return std::chrono::duration<double, std::nano>{duration}.count();
}

struct SampleWeight {
  double ns = 0;
  double squares = 0;  // The sum of the squares of the independent samples' weights, which is the variance.
  double cost_ns = 0;  // The time that sampling took from the thread.
  uint64_t count = 0;  // The number of independent samples.

  static SampleWeight of_one(double ns, double cost_ns) { return {ns, ns * ns, cost_ns, 1}; }

  void add(const SampleWeight& other) {
    ns += other.ns;
    squares += other.squares;
    cost_ns += other.cost_ns;
    count += other.count;
  }
};

struct SampleKey {
  uint32_t node;  // The innermost timed call.
  NodeId stack;
  Activity activity;

  bool operator==(const SampleKey&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const SampleKey& key) {
    return Hash::combine(std::move(hash), key.node, key.stack, key.activity);
  }
};

struct Samples {
  CallTree stacks;
  absl::flat_hash_map<SampleKey, SampleWeight> weights;
};

// The samples of one ThreadProfile, with the numbers of its functions and of its tree's nodes.
struct ThreadSamples {
  // A node is mixed if counted calls were made in its self time, and otherwise only timed.
  absl::flat_hash_map<SampleKey, SampleWeight> of_timed;
  absl::flat_hash_map<SampleKey, SampleWeight> of_mixed;
  CallTree stacks;
  absl::flat_hash_map<NodeId, int64_t> mixed_time;  // How much of each node's self time is mixed.
};

}  // namespace sonde::patch
