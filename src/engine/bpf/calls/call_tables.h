// Where the kernel adds up calls, and how sonde reads the sums.
#pragma once

#include "engine/bpf/maps.h"
#include "ir/filter/filter.h"
#include "model/profile/profile.h"

namespace sonde::bpf {

class FiberStacks;
class StackWriter;

struct CallOptions {
  bool paths = false;  // Keep a tree of calls, and not only counts.
  bool times = false;
  bool histograms = false;
  bool per_thread = false;
  bool per_cpu = false;  // Only without paths.
  uint32_t max_nodes = 1 << 16;
  size_t ring_bytes = 0;  // Only for a trace.
  bool entries_only = false;

  bool traces() const { return ring_bytes != 0; }
};

// One call in progress. The innermost lies in its stack's row, and each of the others has a row of its own.
namespace frame {
enum : int64_t {
  kFunction,
  kSlot,           // Where its return address is, or else kInKernel or kInSyscall, which lie below any.
  kReturnAddress,  // If that has changed, the call is over. Zero if it is not to be checked.
  kStart,
  kChildren,  // The time of the counted calls directly beneath it.
  kParent,    // The node that it was called from,
  kNode,      // and the one that its own calls are made from.
  kCounted,   // In a trace: its record was sent.
  kPending,   // The tests that await its return,
  kSaved,     // and what they need.
  kWords = kSaved + ir::CallPredicates::kMostSaved,
};
constexpr int64_t kInKernel = 0;
constexpr int64_t kInSyscall = 1;
}  // namespace frame

namespace stack {
enum : int64_t {
  kDepth = frame::kWords,
  kLatest,  // When the thread last hit a probe.
  kRoot,
  kComesRound,  // The next entry is no new call.
  kEnded,       // The thread is exiting, and will not be seen to return.
  kWords,
};
}

namespace node {
enum : int64_t { kCalls, kUntimed, kSelf, kTotal, kLongest, kWords };
}

// The words of CallTables::losses.
enum CallLoss : int64_t { kNoRoom, kNoStack, kUnseenReturns, kUnreadable, kTailJumps, kCallLosses };

// A node is known by a hash of its path, so that CPUs need not agree on numbers.
inline ir::Int node_id(ir::Int parent, ir::Int function) {
  const auto mix = [](ir::Int value) {
    const ir::Int spread = value * static_cast<int64_t>(0x9e3779b97f4a7c15);
    return spread ^ spread >> 29;
  };
  return mix(mix(parent + 1) + function);
}

// What is counted under a run of consecutive counters, which is also its number among sites.
struct Subject {
  Function function;
  uint32_t counter = 0;
  uint32_t counters = 1;  // One for each of its probes, if they are counted apart.
};

struct CallTables {
  static constexpr uint32_t kCountersPerRow = 512;
  static constexpr uint32_t kMostFrames = 1 << 15;

  static Result<CallTables> create(Maps& maps, const CallOptions& options, bool follows_calls,
                                   uint32_t counters);

  // `subjects` are in the order of their counters.
  Result<Profile> read(const Maps& maps, std::span<const Subject> subjects) const;

  CallOptions options;
  bool follows_calls = false;
  const StackWriter* stack_writer = nullptr;
  const FiberStacks* fibers = nullptr;  // If it follows calls.
  ir::Table losses;
  ir::Table tallies;    // Of a trace's ring.
  ir::Table counts;     // An array for each CPU; or by counter and thread.
  ir::Table names;      // By thread.
  ir::Table stacks;     // By task and zero, or by process and coroutine.
  ir::Table frames;     // By stack and depth.
  ir::Table nodes;      // By parent and function. A root is a thread's ids, or zero.
  ir::Table durations;  // By root, function and bucket.
};

}  // namespace sonde::bpf
