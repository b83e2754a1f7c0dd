// The tables in which handlers add up calls, and the code that reads them into a Profile.
#pragma once

#include "engine/bpf/maps.h"
#include "ir/filter/filter.h"
#include "model/profile/profile.h"

namespace sonde::bpf {

class FiberStacks;
class StackWriter;
class UprobeMeter;

struct CallOptions {
  bool paths = false;  // Keep a tree of calls, and not only counts.
  bool times = false;
  bool histograms = false;
  bool per_thread = false;
  bool per_cpu = false;  // Only without paths.
  uint32_t max_nodes = 1 << 16;
  size_t ring_bytes = 0;  // Only for a trace.
  bool entries_only = false;
  bool meters_uprobes = false;  // See uprobe_meter.h.

  bool traces() const { return ring_bytes != 0; }
};

// The words of a frame, which is one call in progress. A stack's innermost frame lies at the start of its row
// in `stacks`, so that most hits need one look-up. Each outer frame has a row in `frames`.
namespace frame {
enum : int64_t {
  kFunction,
  kSlot,           // The address of its return address; or kInKernel or kInSyscall, which are lower.
  kReturnAddress,  // If the slot no longer holds this, the call is over. Zero if it is not to be checked.
  kStart,
  kChildren,  // The time of the counted calls directly beneath it.
  kParent,    // The node that it was called from.
  kNode,      // The node that its own calls are made from.
  kCounted,   // It was counted at a node or, in a trace, its record was sent.
  kPending,   // The predicates that wait for its return.
  kSaved,     // The values that they saved at the entry.
  kWords = kSaved + ir::CallPredicates::kMostSaved,
};
constexpr int64_t kInKernel = 0;
constexpr int64_t kInSyscall = 1;
}  // namespace frame

// The words of a row of `stacks` that follow the innermost frame.
namespace stack {
enum : int64_t {
  kDepth = frame::kWords,
  kLatest,  // When the thread last hit a probe.
  kRoot,
  kLoopsToEntry,  // One more than the function whose entry is next hit by a jump from within, and no call.
  kEnded,         // The thread is exiting, and will not be seen to return.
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

// A function or event, and its range of consecutive counters. Handlers know it by the first counter.
struct CountedFunction {
  Function function;
  uint32_t counter = 0;
  uint32_t counters = 1;  // One for each of its probes, if they are counted apart.
};

struct CallTables {
  static constexpr uint32_t kCountersPerRow = 512;
  static constexpr uint32_t kMostFrames = 1 << 15;

  static Result<CallTables> create(Maps& maps, const CallOptions& options, bool follows_calls,
                                   uint32_t counters);

  // `functions` are in the order of their counters.
  Result<Profile> read(const Maps& maps, std::span<const CountedFunction> functions) const;

  CallOptions options;
  bool follows_calls = false;
  const StackWriter* stack_writer = nullptr;
  const FiberStacks* fibers = nullptr;  // Null unless follows_calls.
  const UprobeMeter* meter = nullptr;   // Null unless options.meters_uprobes.
  ir::Table losses;
  ir::Table tallies;    // The losses of a trace's ring, by ir::Ring::Tally.
  ir::Table counts;     // A per-CPU array; or with per_thread, a hash table by counter and thread.
  ir::Table names;      // By thread.
  ir::Table stacks;     // By task and zero, or by process and coroutine.
  ir::Table frames;     // By stack and depth.
  ir::Table nodes;      // By parent and function. A root is a thread's ids, or zero.
  ir::Table durations;  // By root, function and bucket.
};

}  // namespace sonde::bpf
