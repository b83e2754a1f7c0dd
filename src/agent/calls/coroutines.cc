#include "agent/calls/coroutines.h"

#include <initializer_list>

#include "agent/calls/call_stack.h"

namespace sonde::agent {
namespace {

// Beyond these, frames are ended early, and their returns are counted as missed.
constexpr size_t kMostStacks = 1 << 22;
constexpr size_t kMostFrames = 1 << 22;

// A parked stack's frames form a linked list, the outermost first. Index zero ends a list.
struct ParkedFrame {
  uint32_t next;
  uint32_t function;
  Frame frame;      // Its `start` holds how long the call had run.
  Awaited awaited;  // Its `self_before` holds the call's self time so far.
};

struct ParkedStack {
  std::atomic<uintptr_t> stack_pointer;  // Zero if the entry is free.
  uint32_t frames;
  uint32_t coroutine;
};
constexpr uintptr_t kBusy = 1;  // As a `stack_pointer`: some thread has claimed the entry.

constinit Table<ParkedStack> stacks;
constinit Table<ParkedFrame> frames;
std::atomic<uint32_t> frames_made;
std::atomic<uint32_t> coroutines_seen;
// The head of the free list. The upper half counts changes, against the ABA problem.
std::atomic<uint64_t> unused_frames;

uint64_t with_first(uint64_t list, uint32_t first) { return ((list >> 32) + 1) << 32 | first; }

// Zero if there is no room.
uint32_t take_frame() {
  for (uint64_t list = unused_frames.load(); static_cast<uint32_t>(list) != 0;) {
    const auto first = static_cast<uint32_t>(list);
    if (unused_frames.compare_exchange_weak(list, with_first(list, frames[first].next))) return first;
  }
  if (frames.find(frames_made.load() + 1, Need::optional) == nullptr) return 0;
  const uint32_t index = ++frames_made;
  return frames.find(index, Need::optional) != nullptr ? index : 0;
}

void release_frames(uint32_t first) {
  if (first == 0) return;
  uint32_t last = first;
  while (frames[last].next != 0) last = frames[last].next;
  uint64_t list = unused_frames.load();
  do {
    frames[last].next = static_cast<uint32_t>(list);
  } while (!unused_frames.compare_exchange_weak(list, with_first(list, first)));
}

// Takes one of the places for `stack_pointer` that holds `expected`, for this thread's sole use.
ParkedStack* claim(uintptr_t stack_pointer, uintptr_t expected) {
  const uint64_t hash = stack_pointer * 0x9e3779b97f4a7c15 >> 32;
  return search_levels(stacks, hash, expected == 0, [&](ParkedStack& stack) {
    uintptr_t held = expected;
    return stack.stack_pointer.load() == held && stack.stack_pointer.compare_exchange_strong(held, kBusy);
  });
}

// Some switches save the stack pointer as it will be once they have returned, or before their last push.
ParkedStack* claim_near(uintptr_t stack_pointer) {
  for (const uintptr_t near : {stack_pointer, stack_pointer - 8, stack_pointer - 16, stack_pointer + 8}) {
    if (ParkedStack* stack = near > kBusy ? claim(near, near) : nullptr) return stack;
  }
  return nullptr;
}

// Copies the frame, and leaves it so that closing it adds its time so far and reports no end.
void save_frame(Thread& thread, Frame& frame, ParkedFrame& parked) {
  const Node& node = process.at<Node>(frame.node);
  parked = {0, node.function, frame, {}};
  parked.frame.start = thread.record->clock - frame.start;
  if (frame.pending != 0) {
    parked.awaited = thread.awaited(frame);
    parked.awaited.self_before = node.self - parked.awaited.self_before;
  }
  frame.pending = 0;
  frame.start_sent = false;
  frame.inherited = process.watches_returns;
}

void park(Thread& thread, uintptr_t stack_pointer) {
  // An entry that is there already is of a coroutine that has ended, or was resumed in some other way.
  ParkedStack* stack = claim(stack_pointer, stack_pointer);
  if (stack != nullptr) release_frames(stack->frames);
  if (stack == nullptr) stack = claim(stack_pointer, 0);
  if (stack != nullptr) {
    stack->coroutine = thread.coroutine;
    uint32_t* link = &stack->frames;
    for (Frame* frame = thread.root_frame() + 1; frame <= thread.top_frame(); ++frame) {
      if (frame->slot == 0) continue;
      const uint32_t index = take_frame();
      if (index == 0) break;
      save_frame(thread, *frame, frames[index]);
      *link = index;
      link = &frames[index].next;
    }
    *link = 0;
    stack->stack_pointer = stack_pointer;
  }
  close_frames_above(thread, thread.root_frame());
}

// Backdates the frame's start, so that the longest call spans all of a coroutine's turns.
void restore_frame(Thread& thread, Frame& frame, const ParkedFrame& parked) {
  const int64_t elapsed = parked.frame.start;
  frame.start -= elapsed;
  frame.pending = parked.frame.pending;
  frame.uncounted = parked.frame.uncounted;
  frame.inherited = parked.frame.inherited;
  frame.start_sent = parked.frame.start_sent;
  frame.hidden_thunk = parked.frame.hidden_thunk;
  if (frame.pending != 0) {
    thread.awaited(frame) = parked.awaited;
    thread.awaited(frame).self_before = process.at<Node>(frame.node).self - parked.awaited.self_before;
  }
  auto& totals = process.at<Totals>(frame.totals);
  if (totals.active != 1) return;
  // Parking has added the earlier turns to the total, unless a filter had yet to judge the call.
  if (!frame.uncounted) totals.total -= elapsed;
  totals.since = frame.start;
}

void resume(Thread& thread, ParkedStack& stack) {
  thread.coroutine = stack.coroutine;
  for (uint32_t index = stack.frames; index != 0; index = frames[index].next) {
    const ParkedFrame& parked = frames[index];
    Frame* frame = open_frame(thread, parked.function, parked.frame.slot);
    if (frame == nullptr) break;
    restore_frame(thread, *frame, parked);
  }
  release_frames(stack.frames);
  stack.stack_pointer = 0;
}

}  // namespace

bool open_parked_frames() {
  constexpr size_t kReserve = 4 << 20;
  return stacks.GrowingMap::open({kPageSize, kMostStacks * sizeof(ParkedStack), {kReserve}}) &&
         frames.GrowingMap::open({kPageSize, kMostFrames * sizeof(ParkedFrame), {4 * kReserve}});
}

// This goes through the unused entries too, so that it need not follow lists that a thread is changing.
void for_each_parked_slot(void (*visit)(uintptr_t slot)) {
  for (size_t i = 1; i <= frames_made.load() && (i + 1) * sizeof(ParkedFrame) <= frames.size(); ++i) {
    if (frames[i].frame.slot != 0) visit(frames[i].frame.slot);
  }
}

void drop_parked_frames(uintptr_t stack_pointer, void (*visit)(uintptr_t slot)) {
  ParkedStack* stack = claim_near(stack_pointer);
  if (stack == nullptr) return;
  for (uint32_t index = stack->frames; index != 0; index = frames[index].next)
    visit(frames[index].frame.slot);
  release_frames(stack->frames);
  stack->stack_pointer = 0;
}

bool switch_if_parked(Thread& thread, uintptr_t from, uintptr_t to) {
  ParkedStack* stack = claim_near(to);
  if (stack == nullptr) return false;
  park(thread, from);
  resume(thread, *stack);
  return true;
}

void switch_stacks(Thread& thread, uintptr_t from, uintptr_t to) {
  if (from == to || switch_if_parked(thread, from, to)) return;
  park(thread, from);
  thread.coroutine = ++coroutines_seen;
}

}  // namespace sonde::agent
