// A thread's private state: its counter pointers, and its stack of calls in progress.
//
// None of it decides where the program goes next. A hooked call returns through a thunk that is tied
// to its return address for good (return_sites.h), so a wrong guess here can only cost accuracy.
#pragma once

#include <span>

#include "agent/process.h"
#include "agent/shared/plan.h"
#include "agent/system/ids.h"
#include "ir/core/native.h"
#include "port/agent_offsets.h"

namespace sonde::agent {

// A call in progress.
struct Frame {
  // The address of its return address, which tail calls share. Zero in a free frame, and in one that
  // is being opened or closed: a signal handler that finds it so leaves it alone.
  uintptr_t slot;
  int64_t start;  // By the thread's clock.
  uint32_t node;
  uint32_t totals;
  // These are zero unless returns are watched.
  uint32_t pending;  // A bit for each predicate that waits for the return, or each value that a script keeps.
  bool uncounted : 1;   // The call has passed no predicate yet, so its node has not counted it.
  bool inherited : 1;   // The frame covers only part of a call: a forked child's part, or a coroutine's turn.
  bool start_sent : 1;  // The call's start was sent to a trace, so its end must be too.
  uint32_t hidden_thunk : 24;  // The number of the thunk that was taken out of its slot; see unwinding.h.
};

// What a frame with pending predicates keeps for its return.
struct Awaited {
  int64_t saved[kSavedValues];
  int64_t self_before;  // Its node's self time at the entry.
};

constexpr uint32_t kEventBuffers = 8;  // One for the thread, and the rest for signal handlers within hooks.

// The parts of a thread's state lie at fixed distances from its start, with room for each to grow.
constexpr size_t kCountersSize = kMaxFunctions * sizeof(uint64_t*);
constexpr size_t kFramesOffset = kCountersOffset + kCountersSize + kPageSize;
constexpr size_t kFramePlaces = kMaxFrames + 512;
constexpr size_t kAwaitedOffset = kFramesOffset + kFramePlaces * sizeof(Frame) + kPageSize;
constexpr size_t kExecScratchOffset = kAwaitedOffset + kFramePlaces * sizeof(Awaited) + kPageSize;
constexpr size_t kExecScratchSize = 1 << 20;
constexpr size_t kEventBuffersOffset = kExecScratchOffset + kExecScratchSize + kPageSize;

// Ticks for one calibration's worth of calls.
struct HookCosts {
  int64_t entry;
  int64_t exit;
};

// The state of one thread. The counter pointers follow it, at kCountersOffset.
struct Thread {
  Frame no_frame;  // What a `top` of zero leads to. Its slot sends the hooks down their slow path.
  char* arena;
  ThreadRecord* record;
  uint64_t deadline;   // The time-stamp counter after which the hooks take the slow path once.
  int64_t entry_cost;  // Ticks to take out at each entry and return.
  int64_t exit_cost;
  int64_t last_cost;  // The latest event's cost, which comes out of the next interval.
  uint32_t log_mask;  // Zero until the thread throttles a function.
  Interval* log;
  // The stub of a throttled function sets this word, and the next timed event clears it. It is
  // sonde_has_counted, or in an injected agent `own_has_counted`.
  uint32_t* has_counted;
  Thread* self;
  // Its thread's control block. An injected agent's stubs compare this with that of the running thread, which
  // may only have inherited the state's address from its creator.
  uintptr_t control_block;
  uint32_t own_has_counted;
  uintptr_t left_stack;  // An injected agent's place for sonde_left_stack.
  Ids own_ids;
  Ids ids;             // As sonde sees them.
  uint32_t coroutine;  // The number of the running coroutine, or zero on the thread's own stack.
  uint32_t index;      // Among the threads of the process.
  uint32_t record_index;
  bool exiting;
  bool may_be_vfork_child;  // A child may be running on this state; see agent/forks.h.
  uintptr_t stack_top;
  AddressRange signal_stack;
  // The slot of the latest backtrace that has hidden thunks, and the outermost frame that it has done so for.
  uintptr_t backtrace_slot;
  Frame* hidden_by_backtrace;
  int64_t hidden_by_exception;  // The thunks that have been hidden since the latest catch, for a throw.
  HookCosts measured_costs;
  uint64_t forked_at;  // When the thread last forked. A child's time starts there.
  bool calibrating;
  uint32_t event_buffers_in_use;
  uint64_t readable_stack;  // The pages known to be readable: first and count, in one untearable word.
  GrowingMap counter_map;   // Covers `top` and the counter pointers.
  GrowingMap frame_map;
  GrowingMap awaited_map;
  GrowingMap event_buffer_map;
  GrowingMap exec_scratch;

  // The kernel wipes this page, and the counter pointers after it, in a forked child. So the child
  // notices that it needs a record of its own however it was forked, at no cost to the fast path.
  alignas(kPageSize) uint32_t top;  // The offset of the innermost frame; zero without a record.
  ir::ShortcutState shortcuts;
  EventClock event_clock;

  Frame* frame_at(uint32_t offset) { return pointer_to<Frame>(address_of(this) + offset); }
  Frame* top_frame() { return frame_at(top); }
  Frame* root_frame() { return frame_at(THREAD_FIRST_FRAME); }
  void set_top(const Frame* frame) { top = static_cast<uint32_t>(address_of(frame) - address_of(this)); }
  Awaited& awaited(const Frame& frame) {
    return reinterpret_cast<Awaited*>(awaited_map.start())[&frame - root_frame()];
  }
  // Null if there is no room for it.
  int64_t* event_buffer(uint32_t number) {
    const size_t size = process.event_buffer_size;
    if (number >= kEventBuffers || !event_buffer_map.reach((number + 1) * size)) return nullptr;
    return reinterpret_cast<int64_t*>(event_buffer_map.start() + number * size);
  }
  uint64_t** counters() { return pointer_to<uint64_t*>(address_of(this) + kCountersOffset); }
};

// Only a preloaded agent has these three. Until a thread has state, the first points at zeros, which every
// fast path takes as a miss.
extern "C" __thread Thread* sonde_thread __attribute__((tls_model("initial-exec")));
extern "C" __thread uint32_t sonde_has_counted __attribute__((tls_model("initial-exec")));
extern "C" __thread uintptr_t sonde_left_stack __attribute__((tls_model("initial-exec")));

// The keeper points each thread's spare base register at one of these. Each is like the start of a Thread
// that belongs to nobody. The second is for the threads that are not to be recorded, and so for their heirs.
constexpr size_t kStatelessWords = THREAD_LEFT_STACK / sizeof(uintptr_t) + 1;
extern "C" uintptr_t sonde_stateless[kStatelessWords];
extern "C" uintptr_t sonde_outside_scope[kStatelessWords];

bool is_outside_scope();

// The old stack pointer, which the stub of a stack switch has just stored.
uintptr_t left_stack();

// Call it before any thread has state.
bool open_threads();
// Takes every thread's state from it, so that no fast path finds one.
void disown_threads();
void close_threads();

// A place is null if it has no state yet.
std::span<std::atomic<Thread*>> thread_places();

template <typename Visit>
void for_each_thread(Visit visit) {
  for (std::atomic<Thread*>& place : thread_places()) {
    if (Thread* thread = place.load()) visit(*thread);
  }
}

// Calls `visit` with the slot of each call that a thread has in progress.
void for_each_open_slot(void (*visit)(uintptr_t slot));

// Gives every thread, and those to come, room for the counters of the functions with numbers below this.
bool make_room_for_counters(uint32_t functions);

// Whether the thread can have another frame.
bool has_room_for_frame(Thread& thread);

// Makes states in advance for threads that have none yet, for a sandbox that forbids new mappings.
void make_spare_threads();

// Extends each thread's maps in advance, for a sandbox in which they cannot grow.
void reserve_for_threads();

// The calling thread, with a record. Null if there is no room for one, or once sonde has stopped.
Thread* recording_thread();

// The calling thread if it has state, with or without a record.
Thread* existing_thread();

// The calling thread's state, made if need be. Null if there is no memory for it.
Thread* own_thread();

// The calling thread is about to end; its record and state can be reused once it has.
void note_thread_exit();

// The calling thread is about to fork.
void note_fork();

// The process is about to end or exec. Harmless if it goes on after all.
void note_process_end();

// Stops sonde from sampling by ptrace any thread that shares the arena, and waits for samples in progress.
void refuse_interrupts();

// Stops throttling new functions, and makes the calling thread time its throttled ones again.
void stop_throttling();

// Called when the program names the calling thread.
void note_thread_name(uintptr_t name);

static_assert(sizeof(Thread) == kCountersOffset && sizeof(Frame) == FRAME_SIZE);
static_assert(THREAD_FIRST_FRAME == kFramesOffset + MAX_TAIL_CALLS * FRAME_SIZE);
static_assert(THREAD_DEEPEST_FAST_FRAME == THREAD_FIRST_FRAME + kMaxTreeDepth * FRAME_SIZE);
static_assert(offsetof(Thread, arena) == THREAD_ARENA && offsetof(Thread, record) == THREAD_RECORD &&
              offsetof(Thread, deadline) == THREAD_DEADLINE &&
              offsetof(Thread, entry_cost) == THREAD_ENTRY_COST &&
              offsetof(Thread, exit_cost) == THREAD_EXIT_COST &&
              offsetof(Thread, last_cost) == THREAD_LAST_COST && offsetof(Thread, top) == THREAD_TOP);
static_assert(offsetof(Frame, slot) == FRAME_SLOT && offsetof(Frame, start) == FRAME_START &&
              offsetof(Frame, node) == FRAME_NODE && offsetof(Frame, totals) == FRAME_TOTALS);
static_assert(offsetof(Node, parent) == NODE_KEY && offsetof(Node, function) == NODE_KEY + 4 &&
              offsetof(Node, next) == NODE_NEXT && offsetof(Node, totals) == NODE_TOTALS &&
              offsetof(Node, calls) == NODE_CALLS && offsetof(Node, self) == NODE_SELF);
static_assert(offsetof(Totals, total) == TOTALS_TOTAL && offsetof(Totals, longest) == TOTALS_LONGEST &&
              offsetof(Totals, since) == TOTALS_SINCE && offsetof(Totals, active) == TOTALS_ACTIVE);
static_assert(offsetof(ThreadRecord, last) == RECORD_LAST && offsetof(ThreadRecord, clock) == RECORD_CLOCK &&
              offsetof(ThreadRecord, current) == RECORD_CURRENT);
static_assert(offsetof(Thread, log_mask) == THREAD_LOG_MASK && offsetof(Thread, log) == THREAD_LOG &&
              offsetof(ThreadRecord, logged) == RECORD_LOGGED &&
              offsetof(Totals, calls_to_review) == TOTALS_CALLS_TO_REVIEW);
static_assert(offsetof(Thread, has_counted) == THREAD_HAS_COUNTED && offsetof(Thread, self) == THREAD_SELF &&
              offsetof(Thread, control_block) == THREAD_CONTROL_BLOCK &&
              offsetof(Thread, own_has_counted) == THREAD_OWN_HAS_COUNTED &&
              offsetof(Thread, left_stack) == THREAD_LEFT_STACK);
static_assert(offsetof(Thread, shortcuts) == THREAD_SHORTCUT_STATE);
static_assert(offsetof(Interval, end) == INTERVAL_END && offsetof(Interval, node) == INTERVAL_NODE &&
              sizeof(Interval) == 16);
static_assert(kThunkSize == THUNK_SIZE && kMaxThunks * kThunkSize == THUNK_AREA_SIZE);
static_assert(kBucketCount == BUCKET_MASK + 1);

}  // namespace sonde::agent
