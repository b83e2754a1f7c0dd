#include "agent/handlers/script.h"

#include <bit>
#include <new>
#include <span>

#include "agent/calls/call_stack.h"
#include "agent/calls/hooks.h"
#include "agent/calls/return_sites.h"
#include "agent/handlers/event_ring.h"
#include "agent/handlers/watch.h"
#include "agent/handlers/world.h"

namespace sonde::agent {
namespace {

using Steps = std::span<const ScriptStep>;

constinit GrowingMap table_map;
constinit ir::Cells cells;

Steps entering_steps(const Handler& handler) {
  return {reinterpret_cast<const ScriptStep*>(&handler + 1), handler.entering_steps};
}

Steps leaving_steps(const Handler& handler) {
  return {entering_steps(handler).data() + handler.entering_steps, handler.leaving_steps};
}

// The values that a call's handlers pass from its entry to its return. There is a bit for each that is set.
struct Kept {
  uint32_t bits = 0;
  int64_t* values = nullptr;
};

// Runs handlers, one at a time. The sending of a handler's event is the effect of its transaction.
class Runner {
 public:
  // `room` is for the frame, the event and the transaction's log.
  Runner(const Handler& handler, int64_t* room, Thread& thread)
      : frame_(room),
        world_(handler, nullptr, words_, &thread, frame_ + process.script.frame_words),
        transaction_(cells, world_.event + process.script.event_words, process.script.log_room,
                     {monotonic_ns, nap}, static_cast<uint32_t>(thread.ids.tid)) {
    world_.transaction = &transaction_;
    if (thread.ids.tid > 0) transaction_.keep_lane();
    words_[kProgramNumber] = process.script.program_number;
  }

  void run(const Handler& handler, const ScriptStep& step, const Registers& registers, Kept& kept) {
    world_.move_to(handler, registers);
    world_.site = step.site;
    words_[kLoadBias] = static_cast<int64_t>(handler.load_bias);
    words_[kLatestLoad] = process.latest_load;
    words_[kKeptBits] = kept.bits;
    if (kept.bits != 0) __builtin_memcpy(words_ + kFirstKept, kept.values, kSavedValues * sizeof(int64_t));
    ring_ = Ring::has_room;
    const auto attempt = [&] {
      if (ring_ == Ring::is_full) await_room();
      world_.run(step.code, frame_);
    };
    if (transaction_.run(attempt, *this, step.is_one_step) != ir::Transaction::Outcome::committed)
      return count_loss(AgentLoss::skipped_handlers);
    if (world_.was_denied()) count_loss(AgentLoss::unreadable);
    if (!step.keeps_values) return;
    for (auto bits = static_cast<uint32_t>(frame_[0]); bits != 0; bits &= bits - 1)
      kept.values[std::countr_zero(bits)] = frame_[1 + std::countr_zero(bits)];
    kept.bits |= static_cast<uint32_t>(frame_[0]);
  }

  // A handler whose event does not fit runs again once sonde has made room. If sonde does not, the handler
  // changes its globals all the same.
  bool prepare() {
    if (world_.event_size() == 0) return true;
    draft_ = draft_event(world_.event, world_.event_size());
    if (draft_.length != 0 || ring_ == Ring::stays_full) return true;
    ring_ = Ring::is_full;
    return false;
  }

  void conclude(bool has_committed) {
    if (world_.event_size() == 0) return;
    const ir::Ring::Draft draft = std::exchange(draft_, {});
    if (draft.length != 0 && has_committed) event_ring.publish(draft);
    if (draft.length != 0 && !has_committed) event_ring.withdraw(draft);
    if (draft.length == 0 && has_committed) ++event_ring.tally(ir::Ring::Tally::lost_events);
  }

  uint32_t stripe() const { return transaction_.stripe(); }

  void abandon() {
    const bool has_committed = transaction_.abandon();
    if (draft_.length != 0) conclude(has_committed);
  }

 private:
  enum class Ring { has_room, is_full, stays_full };

  void await_room() {
    ring_ = await_reader_of_ring() ? Ring::has_room : Ring::stays_full;
    if (ring_ == Ring::has_room) ++event_ring.tally(ir::Ring::Tally::waits);
  }

  int64_t* frame_;
  int64_t words_[kScriptWords] = {};
  World world_;
  ir::Transaction transaction_;
  ir::Ring::Draft draft_{};
  Ring ring_ = Ring::has_room;
};

// The start of an event buffer. A thread uses its first, and a signal handler that has interrupted a handler
// uses the next. A buffer begins as zeros, and may since have served another thread, or a forked child's
// parent.
struct alignas(ir::kCacheLineSize) Seat {
  int32_t owner;  // The thread that the rest is valid for.
  bool has_runner;
  uintptr_t slot;  // Where the hook that is using it is on the stack. Zero if it is free.
  Runner runner;
};

Seat* take_seat(Thread& thread, const Handler& handler, uintptr_t slot) {
  for (uint32_t number = 0; int64_t* buffer = thread.event_buffer(number); ++number) {
    auto* seat = reinterpret_cast<Seat*>(buffer);
    if (seat->owner != thread.ids.tid) {
      seat->slot = 0;
      seat->has_runner = false;
      signal_fence();
      seat->owner = thread.ids.tid;
    }
    if (seat->slot != 0) continue;
    seat->slot = slot;
    signal_fence();
    if (!seat->has_runner) new (&seat->runner) Runner{handler, reinterpret_cast<int64_t*>(seat + 1), thread};
    seat->has_runner = true;
    return seat;
  }
  return nullptr;
}

enum class Result { is_at_hand, is_unknown };

void run_steps(Thread& thread, const Handler& handler, Steps steps, const Registers& registers, Kept& kept,
               Result result = Result::is_at_hand) {
  if (steps.empty()) return;
  Seat* seat = take_seat(thread, handler, registers.slot());
  for (const ScriptStep& step : steps) {
    if (seat == nullptr) {
      count_loss(AgentLoss::skipped_handlers);
    } else if (step.uses_result && result == Result::is_unknown) {
      count_loss(AgentLoss::unseen_return);
    } else {
      seat->runner.run(handler, step, registers, kept);
    }
  }
  if (seat == nullptr) return;
  thread.shortcuts.stripe = seat->runner.stripe();
  thread.shortcuts.cells = table_map.start();
  signal_fence();
  seat->slot = 0;
}

uint32_t function_of(const Frame& frame) { return process.at<Node>(frame.node).function; }

// A forked child has not made the calls that it inherits.
Kept kept_by(Thread& thread, const Frame& frame) {
  return frame.pending != 0 && !frame.inherited ? Kept{frame.pending, thread.awaited(frame).saved} : Kept{};
}

// Ends the calls that have the slot of these registers, the innermost first. Returns whether there were any.
bool end_calls(Thread& thread, const Registers& registers, Result result) {
  Frame* frame = top_complete_frame(thread);
  while (frame > thread.root_frame() && frame->slot != registers.slot()) --frame;
  if (frame == thread.root_frame()) return false;
  for (; frame->slot == registers.slot(); --frame) {
    Kept kept = kept_by(thread, *frame);
    if (const Handler* handler = handler_of(function_of(*frame)))
      run_steps(thread, *handler, leaving_steps(*handler), registers, kept, result);
  }
  close_frames_above(thread, frame);
  return true;
}

// Tail calls share their caller's slot. A loop of them would need frames without end, and @entry could not
// tell two calls of one function apart. So the calls so far are then taken to have returned at their jumps.
void end_looping_tail_calls(Thread& thread, const Registers& registers) {
  const Frame* top = top_complete_frame(thread);
  for (const Frame* frame = top; frame->slot == registers.slot(); --frame) {
    if (function_of(*frame) != registers.operand && top - frame + 1 < MAX_TAIL_CALLS) continue;
    end_calls(thread, registers, Result::is_unknown);
    return;
  }
}

}  // namespace

size_t script_buffer_size() {
  const ScriptSettings& script = process.script;
  const size_t size = sizeof(Seat) + (size_t{script.frame_words} + script.event_words) * sizeof(int64_t) +
                      ir::Transaction::log_size(script.log_room);
  return (size + kPageSize - 1) & -kPageSize;
}

bool start_script(Connection& sonde) {
  Reply reply{};
  File file;
  const size_t size = ir::Cells::size_for(process.script.table_bytes);
  if (!sonde.ask(Ask::tables, 0, "", File{}, reply, file) || !file ||
      !table_map.open({std::bit_ceil(size), size}, {PROT_READ | PROT_WRITE, file.get()}))
    return false;
  cells = {table_map.start(), process.script.table_bytes};
  return true;
}

void sonde_on_script(Registers& registers) {
  Thread* thread = recording_thread();
  const Handler* handler = handler_of(registers.operand);
  int64_t values[kSavedValues];
  Kept unused{0, values};
  if (thread != nullptr && handler != nullptr)
    run_steps(*thread, *handler, entering_steps(*handler), registers, unused);
}

void enter_with_script(Registers& registers) {
  Thread* thread = recording_thread();
  const Handler* handler = handler_of(registers.operand);
  if (thread == nullptr || handler == nullptr) return;
  close_skipped_frames(*thread, registers);
  const bool is_tail_call = is_thunk(registers.return_address);
  if (is_tail_call) end_looping_tail_calls(*thread, registers);
  int64_t values[kSavedValues];
  Kept kept{0, values};
  run_steps(*thread, *handler, entering_steps(*handler), registers, kept);
  const uintptr_t thunk = is_tail_call ? 0 : thunk_for(registers.return_address);
  if (!is_tail_call && thunk == 0) return;
  Frame* frame = open_frame(*thread, registers.operand, registers.slot());
  if (frame == nullptr) return count_loss(AgentLoss::stack_full);
  if (kept.bits != 0) __builtin_memcpy(thread->awaited(*frame).saved, values, sizeof values);
  frame->pending = kept.bits;
  registers.thunk = thunk;
}

void leave_with_script(Registers& registers) {
  Thread* thread = recording_thread();
  if (thread != nullptr && !end_calls(*thread, registers, Result::is_at_hand))
    count_loss(AgentLoss::missed_return);
}

void end_calls_with_script(Thread& thread, const Registers& registers) {
  end_calls(thread, registers, Result::is_unknown);
}

void abandon_handlers(Thread& thread, uintptr_t stack_pointer) {
  const size_t mapped =
      smaller<size_t>(thread.event_buffer_map.size() / process.event_buffer_size, kEventBuffers);
  for (uint32_t number = 0; number < mapped; ++number) {
    auto* seat = reinterpret_cast<Seat*>(thread.event_buffer(number));
    if (seat->owner != thread.ids.tid || seat->slot == 0 || !is_beneath(thread, seat->slot, stack_pointer))
      continue;
    if (seat->has_runner) seat->runner.abandon();
    seat->slot = 0;
  }
}

}  // namespace sonde::agent
