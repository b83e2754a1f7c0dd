#include "agent/calls/call_stack.h"

#include "agent/calls/calibration.h"
#include "agent/calls/call_tree.h"
#include "agent/calls/hooks.h"
#include "agent/calls/return_sites.h"
#include "agent/calls/throttling.h"
#include "agent/handlers/script.h"
#include "agent/handlers/tracing.h"
#include "agent/handlers/watch.h"

namespace sonde::agent {
namespace {

// Orders slots as if every other stack lay beneath the thread's own, and the signal stack lowest of
// all. Code on those stacks then looks like a call from the code that it interrupted.
int64_t height(const Thread& thread, uintptr_t slot) {
  constexpr int64_t kAddressSpace = int64_t{1} << 58;
  const auto address = static_cast<int64_t>(slot);
  if (slot >= thread.signal_stack.start && slot < thread.signal_stack.end) return address - 2 * kAddressSpace;
  return slot > thread.stack_top ? address - kAddressSpace : address;
}

void charge(Thread& thread, uint64_t now, int64_t cost) {
  ThreadRecord& record = *thread.record;
  if (now <= record.last) return;
  const int64_t spent = static_cast<int64_t>(now - record.last) - thread.last_cost;
  thread.last_cost = cost;
  record.last = now;
  signal_fence();
  const uint32_t node = top_complete_frame(thread)->node;
  process.at<Node>(node).self += spent;
  record.clock += spent;
  if (thread.log_mask != 0) log_interval(thread, node, now);
}

void end_call(Thread& thread, Frame& frame, const Registers* returning) {
  auto& totals = process.at<Totals>(frame.totals);
  int64_t duration = thread.record->clock - frame.start;
  const bool counts = !process.watches_returns || filter_end(thread, frame, duration, returning);
  if (frame.start_sent) send_call_end(thread, frame, returning, counts);
  if (!counts) duration = 0;
  if (duration > totals.longest) totals.longest = duration;
  if (totals.active != 0 && --totals.active == 0) totals.total += duration;
}

// Yields the node for a call made from `parent`. The tree has a greatest depth, and every deeper call becomes
// a child of one [folded] node there. If the tree has no room for the node, or had none for its parent, the
// call is charged to the function's Totals, which then serve as its node.
uint32_t place_call(Thread& thread, const Frame* parent, uint32_t function) {
  ThreadRecord& record = *thread.record;
  const Frame* deepest = thread.root_frame() + kMaxTreeDepth;
  const bool too_deep = parent >= deepest;
  uint32_t node = too_deep ? deepest->node : parent->node;
  if (process.at<Node>(node).totals == node) node = 0;
  if (too_deep && node != 0) node = child_of(record, node, kFoldedFunction);
  if (node != 0) node = child_of(record, node, function);
  return node != 0 ? node : totals_for(record, function);
}

void start_call(Thread& thread, Frame& frame, uint32_t node) {
  frame.start = thread.record->clock;
  frame.node = node;
  frame.totals = process.at<Node>(node).totals & process.cell_mask();
  thread.record->current = node;
  auto& totals = process.at<Totals>(frame.totals);
  if (totals.active++ == 0) totals.since = frame.start;
}

Frame* push_frame(Thread& thread, uint32_t node, uintptr_t slot) {
  if (thread.top == 0) return nullptr;
  Frame* frame = thread.top_frame() + 1;
  thread.set_top(frame);
  signal_fence();
  start_call(thread, *frame, node);
  signal_fence();
  frame->slot = slot;
  return frame;
}

void count_untimed(Thread& thread, uint32_t node) {
  if (const uint32_t counter =
          side_counter(*thread.record, process.at<Node>(node).totals, kUntimedFunction)) {
    increment(process.at<Node>(counter).calls);
  }
}

// Counts a call, after ending those that an exception or a jump skipped. Returns its node, or zero.
uint32_t count_call(Thread& thread, const Registers& registers, Verdict& verdict) {
  close_skipped_frames(thread, registers);
  const Handler* handler = handler_of(registers.operand);
  if (handler != nullptr && handler->filter.entry != 0) verdict = filter_entry(*handler, registers);
  if (verdict.passed != 0 && handler != nullptr && !handler->counts_apart) verdict.pending = 0;
  if (verdict.passed == 0 && verdict.pending == 0) return 0;
  // A loop of tail calls reuses its last frame.
  Frame* top = top_complete_frame(thread);
  if ((top - (MAX_TAIL_CALLS - 1))->slot == registers.slot()) close_frames_above(thread, top - 1);
  const uint32_t node = place_call(thread, top_complete_frame(thread), registers.operand);
  if (node == 0) {
    count_loss(AgentLoss::arena_full);
    return 0;
  }
  if (verdict.passed != 0) increment(process.at<Node>(node).calls);
  if (handler != nullptr) count_matches(thread, *handler, process.at<Node>(node).totals, verdict.passed);
  return node;
}

// `frame` is null for a call that is not followed.
void trace_call(Thread& thread, const Registers& registers, const Verdict& verdict, Frame* frame) {
  const Handler* handler = handler_of(registers.operand);
  if (handler == nullptr || !handler->is_recorded || (frame == nullptr && verdict.passed == 0)) return;
  if (!handler->only_beneath || (frame != nullptr ? frame - 1 : thread.top_frame())->start_sent)
    send_call_start(thread, *handler, registers, frame, verdict.passed == 0);
}

}  // namespace

Frame* top_complete_frame(Thread& thread) {
  if (thread.top == 0) return thread.root_frame();  // A signal handler has forked since the hook began.
  Frame* frame = thread.top_frame();
  while (frame->slot == 0) --frame;
  return frame;
}

bool is_beneath(const Thread& thread, uintptr_t slot, uintptr_t stack_pointer) {
  return height(thread, slot) < height(thread, stack_pointer);
}

Event::Event(Thread& thread, int64_t cost, uint64_t began) : thread_(thread) {
  charge(thread, began != 0 ? began : process.ticks(), cost);
}

Event::~Event() {
  const uint64_t now = process.header().calibrate ? process.ticks() : 0;
  if (now > thread_.record->last) thread_.record->last = now;
}

Frame* open_frame(Thread& thread, uint32_t function, uintptr_t slot) {
  const uint32_t node =
      has_room_for_frame(thread) ? place_call(thread, top_complete_frame(thread), function) : 0;
  return node == 0 ? nullptr : push_frame(thread, node, slot);
}

void close_frames_above(Thread& thread, Frame* frame, const Registers* returning) {
  for (Frame* top = thread.top_frame(); top > frame; --top) {
    const bool settled = top->slot != 0;
    const bool returns = returning != nullptr && top->slot == returning->slot();
    top->slot = 0;
    signal_fence();
    if (settled) {
      end_call(thread, *top, returns ? returning : nullptr);
    } else if (top->totals != 0) {
      // A jump abandoned the hook that was changing this frame, so the function's active calls are recounted.
      uint32_t active = 0;
      for (const Frame* below = top - 1; below > thread.root_frame(); --below) {
        active += below->slot != 0 && below->totals == top->totals;
      }
      process.at<Totals>(top->totals).active = active;
    }
    top->pending = top->uncounted = top->inherited = top->start_sent = false;
    top->hidden_thunk = 0;
    signal_fence();
    thread.set_top(top - 1);
  }
  thread.record->current = frame->node;
}

void close_frames_from(Thread& thread, uintptr_t slot) {
  const int64_t limit = height(thread, slot);
  Frame* lowest = nullptr;
  for (Frame* frame = top_complete_frame(thread); frame > thread.root_frame(); --frame) {
    if (frame->slot == 0) continue;
    if (height(thread, frame->slot) > limit) break;
    lowest = frame;
  }
  if (lowest != nullptr) close_frames_above(thread, lowest - 1);
}

void close_skipped_frames(Thread& thread, const Registers& registers) {
  // After a tail call the thunk is still in the slot, and the frames that share it are in progress.
  close_frames_from(thread, registers.slot() - (is_thunk(registers.return_address) ? 1 : 0));
}

void jump_to(Thread& thread, uintptr_t stack_pointer) {
  close_frames_from(thread, stack_pointer - sizeof(uintptr_t));
  close_frames_above(thread, top_complete_frame(thread));
  thread.calibrating = false;
  thread.event_buffers_in_use = 0;
  if (process.runs_script()) abandon_handlers(thread, stack_pointer);
}

void reopen_frames(Thread& thread) {
  Frame* frame = thread.root_frame();
  *frame = {~uintptr_t{0}, 0, process.offset_of(&thread.record->root)};
  thread.record->current = frame->node;
  for (; (frame + 1)->slot != 0; ++frame) {
    const uint32_t node = place_call(thread, frame, process.at<Node>((frame + 1)->node).function);
    if (node == 0) break;
    start_call(thread, *(frame + 1), node);
    (frame + 1)->inherited = true;
    (frame + 1)->start_sent = false;
  }
  thread.set_top(frame);
}

void end_calls_in_record(Thread& thread, uint64_t end) {
  charge(thread, end, 0);
  Frame* top = thread.top_frame();
  thread.top = 0;
  signal_fence();
  for (Frame* frame = top; frame > thread.root_frame(); --frame) {
    if (frame->slot != 0) end_call(thread, *frame, nullptr);
  }
  thread.record->current = process.offset_of(&thread.record->root);
}

void restore_return_address(Registers& registers) {
  if (!is_thunk(registers.return_address)) return;
  registers.return_address = real_return_address(registers.return_address);
  if (Thread* thread = recording_thread()) {
    const Event event{*thread, 0};
    if (process.runs_script()) end_calls_with_script(*thread, registers);
    close_frames_from(*thread, registers.slot());
  }
}

void sonde_on_enter(Registers& registers) {
  if (process.runs_script()) return enter_with_script(registers);
  Thread* thread = recording_thread();
  if (thread == nullptr) return;
  const Event event{*thread, thread->entry_cost, registers.ticks};
  calibrate_if_due(*thread, registers.slot());
  Verdict verdict;
  const uint32_t node = count_call(*thread, registers, verdict);
  if (node == 0) return;
  review_function(*thread, registers.operand, process.at<Node>(node).totals & process.cell_mask());
  const bool has_room = has_room_for_frame(*thread);
  if (!has_room) count_loss(AgentLoss::stack_full);
  if (has_room && !is_thunk(registers.return_address)) registers.thunk = thunk_for(registers.return_address);
  if (!has_room || (!is_thunk(registers.return_address) && registers.thunk == 0)) {
    if (verdict.pending != 0) count_loss(AgentLoss::unseen_return);
    if (verdict.passed != 0) count_untimed(*thread, node);
    return trace_call(*thread, registers, verdict, nullptr);
  }
  Frame* frame = push_frame(*thread, node, registers.slot());
  if (frame != nullptr && verdict.pending != 0) await_return(*thread, *frame, verdict);
  trace_call(*thread, registers, verdict, frame);
}

void sonde_on_leave(Registers& registers) {
  if (process.runs_script()) return leave_with_script(registers);
  Thread* thread = recording_thread();
  if (thread == nullptr) return;
  const Event event{*thread, thread->exit_cost, registers.ticks};
  Frame* frame = top_complete_frame(*thread);
  while (frame > thread->root_frame() && frame->slot != registers.slot()) --frame;
  if (frame == thread->root_frame()) return count_loss(AgentLoss::missed_return);
  while (frame->slot == registers.slot()) --frame;
  close_frames_above(*thread, frame, &registers);
  calibrate_if_due(*thread, registers.slot());
}

void sonde_on_note(Registers& registers) {
  if (process.runs_script()) {
    sonde_on_script(registers);
  } else if (Thread* thread = recording_thread()) {
    const Event event{*thread, thread->entry_cost};
    Verdict verdict;
    if (const uint32_t node = count_call(*thread, registers, verdict)) {
      count_untimed(*thread, node);
      trace_call(*thread, registers, verdict, nullptr);
    }
  }
  restore_return_address(registers);
}

// A function with a filter gets a counter in the thread only if its stub runs the filter first.
void sonde_on_first_count(Registers& registers) {
  const Handler* handler = handler_of(registers.operand);
  const uint32_t passed = handler != nullptr ? filter_entry(*handler, registers).passed : 1;
  Thread* thread = passed != 0 ? recording_thread() : nullptr;
  if (thread == nullptr) return;
  if (process.counts_stacks && handler != nullptr) return count_stack(*thread, *handler, registers);
  const uint32_t totals = totals_for(*thread->record, registers.operand);
  if (totals == 0) return count_loss(AgentLoss::arena_full);
  uint64_t& calls = process.at<Node>(totals).calls;
  if (handler != nullptr) count_matches(*thread, *handler, totals, passed);
  if (handler == nullptr || (handler->has_shortcut && !handler->counts_apart))
    thread->counters()[registers.operand] = &calls;
  increment(calls);
}

}  // namespace sonde::agent
