// The shared memory in which an agent keeps its results.
//
// Each executed program gets one arena, which its forked children share. sonde reads it when no
// process maps it any more, or when the run ends, so the result survives a crash. Everything in it is
// addressed by 32-bit offset, and neither side trusts what it reads there.
//
//   ArenaHeader | chunks of cells: ThreadRecord, Node and Totals | a page | ArenaAnnex | a page
//
// The file is large and sparse. A process maps only as much of each part as is in use; see memory.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "agent/shared/plan.h"
#include "ir/core/code.h"
#include "port/machine.h"

namespace sonde::agent {

enum class Mode : uint32_t {
  count,      // A counter for each function.
  call_tree,  // A tree of calls, without reading a clock.
  timed,      // A tree of calls with times.
  throttled,  // The same, until a function proves too short and too frequent. Then it only gets a counter.
};

constexpr bool reads_clock(Mode mode) { return mode == Mode::timed || mode == Mode::throttled; }

// Counters of what the agent could not record.
enum class AgentLoss : uint32_t {
  arena_full,         // Calls that were not counted at all.
  stack_full,         // Calls for which the thread has no more frames: not timed.
  foreign_caller,     // Calls from generated or managed code: not timed.
  return_sites_full,  // Calls from a new place after every thunk was taken: not timed.
  missed_return,      // Returns of calls that a stack switch had already ended.
  shared_tls,         // Threads that share another's thread-local storage.
  sandboxed,          // exec and dlopen calls where a seccomp filter forbade asking sonde.
  unanswered,         // exec and dlopen calls while sonde was stopped.
  unreachable,        // exec and dlopen calls for which sonde could not be asked for another reason.
  coarse_clock,       // Processes that are left with only a coarse clock.
  unreadable,         // Calls whose filter could not read a value, or whose script a sandbox kept from one.
  unseen_return,      // Calls that a filter awaited and that ended without returning.
  skipped_handlers,   // A script's handlers that could not be run.
  kinds
};

// One path through the calls of one thread. Nodes form a chained hash table whose key is (parent, function).
struct Node {
  uint32_t parent;    // A Node or a root; zero in a cell that is not in use.
  uint32_t function;  // Numbered by sonde for each arena.
  uint32_t next;      // The next Node in the same bucket.
  uint32_t totals;    // The Totals of this function and thread.
  uint64_t calls;     // The top bit is kHasCountedCalls.
  int64_t self;       // Ticks. Taking out the hook's cost can leave it below zero.
};

// Set once a throttled function has been called from the node, whose self time then includes that call's.
constexpr uint64_t kHasCountedCalls = uint64_t{1} << 63;

// The sums for one function in one thread, over all of its callers. Its node, whose parent is the thread's
// `totals_root`, takes the calls that have no place in the tree.
struct Totals {
  Node node;
  int64_t total;            // The time of the outermost calls that have ended.
  int64_t longest;          // The longest call that has ended.
  int64_t since;            // When the outermost call in progress began, by the thread's clock.
  uint32_t active;          // Calls in progress.
  int32_t calls_to_review;  // At zero, an entry takes the slow path; see throttling.h.
};

enum class RecordState : uint32_t { unborn, in_use, exiting, free };

// The root of a thread's tree. Unless threads are kept apart, a new thread takes over the record of
// one that has ended, so memory follows the threads alive at once. A record begins a chunk.
struct alignas(64) ThreadRecord {
  Node root;
  Node calibration_root;
  Node totals_root;
  Node unused;
  uint64_t last;     // Time-stamp counter at the latest event.
  int64_t clock;     // Ticks that the thread has run for, less the hooks' cost.
  uint32_t current;  // The Node that is running.
  uint32_t cursor;   // The next free cell of this thread's chunk.
  uint64_t first;    // Time-stamp counter when the present thread took the record.
  uint64_t ended;    // Time-stamp counter when the thread or its process last seemed to end.
  int64_t elapsed;   // Ticks, hooks included, of the threads that held the record before.
  RecordState state;
  int32_t pid;  // The ids are those that sonde sees, unless it could not be asked.
  int32_t tid;
  char name[16];
  uint32_t log;          // One more than the number of its log of Intervals. Zero until the thread throttles.
  uint32_t logged;       // How many Intervals it has written.
  uint32_t interrupted;  // Written by sonde, while the thread is traced to be sampled.
  // The next free cell for side counters, which lie together so that they take few pages and cache lines.
  uint32_t counter_cursor;
  uint64_t latest_fork;  // Time-stamp counter as the thread last began to fork. Zero if it never has.
};

// The time from a thread's previous timed event up to `end` was the self time of `node`. A sample is read
// some milliseconds after it was taken, and the log of these tells which timed call it fell in.
struct Interval {
  uint64_t end;
  uint64_t node;
};

// Where a process has an object and its stubs.
struct LoadedObject {
  uint64_t base;
  uint64_t stubs;
  int32_t pid;
  uint32_t plan;  // The plan's number, from one. It is written last.
};

// The inputs of a script's handlers, as ir::Input::word numbers them.
enum ScriptWord : int64_t {
  kLoadBias,
  kProgramNumber,
  kLatestLoad,
  kKeptBits,  // At a return: a bit for each of the following values that the call has kept from its entry.
  kFirstKept,
  kScriptWords = kFirstKept + kSavedValues
};

// What the agent needs to know of a script. It is all zeros in any other run.
struct ScriptSettings {
  uint32_t table_bytes;  // As for ir::Cells.
  // The most that any one handler needs.
  uint32_t frame_words;
  uint32_t event_words;
  uint32_t log_room;             // As for ir::Transaction.
  uint32_t keeps_values;         // Some ScriptStep does.
  uint32_t reports_processes;    // sonde must hear of each process as it begins and ends.
  int32_t program_number;        // What the script knows this program by, or zero.
  ir::ProcessFacts known_facts;  // As the program began or was joined, or as it last entered a sandbox.
  int64_t start_ns;              // A time before any handler has run, by monotonic_ns().
};

struct ArenaHeader {
  // Written by sonde.
  Mode mode;
  uint32_t size;  // A power of two.
  uint32_t max_nodes;
  uint32_t keep_threads_apart;
  uint32_t calibrate;
  uint32_t watches_returns;  // Every return takes the slow path.
  uint32_t watches_entries;  // Every entry takes the slow path.
  uint32_t histograms;
  uint32_t traces;
  uint32_t takes_stacks;
  uint32_t counts_stacks;
  uint32_t reads_memory;  // Handlers may read the program's memory or ask for ids; see Service::for_handlers.
  uint32_t samples_by_ptrace;
  uint32_t needs_ids;       // Whether sonde makes any use of the threads' ids.
  uint32_t trusts_counter;  // If zero, ticks are computed from CLOCK_MONOTONIC.
  uint32_t has_protection_keys;
  uint32_t clock_in_vdso;         // The offset of clock_gettime in the vDSO, or zero.
  uint64_t nanoseconds_per_tick;  // Both rates are multiplied by 2^32.
  uint64_t ticks_per_nanosecond;
  ScriptSettings script;
  uint32_t stopped;  // Running threads notice within a millisecond.
  // Written by agents.
  alignas(64) uint32_t records_used;
  uint32_t chunks_used;
  uint32_t nodes_used;
  uint64_t losses[static_cast<size_t>(AgentLoss::kinds)];
  uint32_t thunks_used;
  uint32_t objects_loaded;
  uint32_t logs_used;
  // Forbids sampling by ptrace: a seccomp filter may kill a restarted call, or a debugger wants to attach.
  uint32_t refuses_interrupts;
  uint32_t unanswered_heartbeat;  // The value of sonde's heartbeat when a process last gave up waiting.
  // Addresses in the target, which are the same in every fork.
  uint64_t agent;
  uint64_t agent_end;
  uint64_t thunks;
  uint64_t finish_transfer;
  uint64_t vdso;
  // The time-stamp counter up to which the timed calls so far have used their budget.
  alignas(64) uint64_t budget_spent_until;
};

constexpr uint32_t kMaxFunctions = 1 << 20;
constexpr uint32_t kMaxTreeDepth = 512;
constexpr uint32_t kMaxFrames = 1 << 19;
constexpr uint32_t kMaxThreadRecords = 1 << 16;
constexpr uint32_t kBucketCount = 1 << 20;
constexpr uint32_t kChunkSize = 2048;  // Threads take cells a chunk at a time, in rising order.

constexpr uint32_t kCellsOffset = port::kPageSize;

// Function numbers that stand for no function of the program.
constexpr uint32_t kCalibrationFunction = 1;
constexpr uint32_t kFoldedFunction = 2;  // Holds the calls beneath kMaxTreeDepth, side by side.
// The next two are side counters: children of a Totals that count one kind of the function's calls.
constexpr uint32_t kUntimedFunction = 3;
// Counts the calls made since the function was throttled. Its `self` is the total at the latest review.
constexpr uint32_t kThrottledFunction = 4;
constexpr uint32_t kFirstFunction = 5;
// More side counters: the calls that passed each predicate, and those in each bucket of durations.
constexpr uint32_t kFirstMatch = kMaxFunctions;
constexpr uint32_t kFirstBucket = kFirstMatch + 64;
constexpr uint32_t kLastBucket = kFirstBucket + 487;

// The histogram's bucket for a duration. It must agree with the model's class Durations.
constexpr uint32_t bucket_of_duration(uint64_t nanoseconds) {
  const auto shift = static_cast<uint32_t>(nanoseconds < 16 ? 0 : 60 - __builtin_clzll(nanoseconds));
  return 8 * shift + static_cast<uint32_t>(nanoseconds >> shift);
}

constexpr uint32_t kMaxThunks = 1 << 19;
constexpr uint32_t kThunkSize = 16;

// The first threads to throttle get long logs, and the rest short ones.
constexpr uint32_t kLongLogs = 64;
constexpr uint32_t kLongLogLength = 8192;
constexpr uint32_t kMaxLogs = kLongLogs + 16384;
constexpr uint32_t kShortLogLength = 32;

constexpr uint32_t log_length(uint32_t number) {
  return number < kLongLogs ? kLongLogLength : kShortLogLength;
}
constexpr uint32_t log_start(uint32_t number) {
  return number < kLongLogs ? number * kLongLogLength
                            : kLongLogs * kLongLogLength + (number - kLongLogs) * kShortLogLength;
}

// The tables that follow the cells. Each begins a page, so that it can be mapped by itself.
struct ArenaAnnex {
  static constexpr uint32_t kObjects = 1 << 14;
  static constexpr uint32_t kThunkHints = 1 << 18;

  alignas(port::kPageSize) uint32_t buckets[kBucketCount];       // Each leads to a chain of Nodes.
  alignas(port::kPageSize) uint32_t records[kMaxThreadRecords];  // The offset of each ThreadRecord, or zero.
  alignas(port::kPageSize) uint64_t free_records[kMaxThreadRecords / 64];  // An IndexSet.
  alignas(port::kPageSize) LoadedObject objects[kObjects];                 // A ring.
  // By function: set once any thread has throttled it.
  alignas(port::kPageSize) uint8_t throttled[kMaxFunctions];
  // By thunk: a copy of its return address, for sonde's unwinder.
  alignas(port::kPageSize) uint64_t return_addresses[kMaxThunks];
  // By a hash of a return address: its thunk's number, so that forks agree on numbers.
  alignas(port::kPageSize) uint32_t thunk_hints[kThunkHints];
  alignas(port::kPageSize) Interval logs[log_start(kMaxLogs)];
};

// A Totals at the last cell that an offset can name reaches into the page after `size`.
constexpr size_t annex_offset(uint32_t size) { return size_t{size} + port::kPageSize; }
constexpr size_t whole_arena_size(uint32_t size) {
  return annex_offset(size) + sizeof(ArenaAnnex) + port::kPageSize;
}

// Whether an entry of ArenaAnnex::records can be right, where this many bytes of the arena are in use.
constexpr bool is_record_offset(uint32_t offset, size_t size) {
  return offset >= kCellsOffset && offset < size && offset % kChunkSize == 0;
}

static_assert(sizeof(Node) == 32 && sizeof(Totals) == 64 && sizeof(ThreadRecord) == 256);

}  // namespace sonde::agent
