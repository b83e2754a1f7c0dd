#include "agent/calls/unwinding.h"

#include <algorithm>
#include <span>
#include <utility>

#include "agent/calls/call_stack.h"
#include "agent/calls/coroutines.h"
#include "agent/calls/return_sites.h"
#include "agent/objects.h"

namespace sonde::agent {
namespace {

// A frame may be out of date, and its stack gone. This tests each page once, since a test is a system call.
class SlotReader {
 public:
  explicit constexpr SlotReader(uintptr_t known_good = 0) : good_page_(known_good & -kPageSize) {}

  // Null if the slot cannot be read.
  uintptr_t* at(uintptr_t slot) {
    if ((slot & -kPageSize) != good_page_ && !is_readable(pointer_to<void>(slot))) return nullptr;
    good_page_ = slot & -kPageSize;
    return pointer_to<uintptr_t>(slot);
  }

 private:
  uintptr_t good_page_;
};

// Returns the number of the thunk that was in the slot, or zero.
uint32_t take_thunk_from(uintptr_t* slot) {
  if (slot == nullptr || !is_thunk_return(*slot)) return 0;
  const uintptr_t thunk = *slot;
  const uintptr_t real = real_return_address(thunk);
  if (real == 0) return 0;
  *slot = real;
  return static_cast<uint32_t>((thunk - address_of(sonde_thunks)) / kThunkSize);
}

// Nothing tells whether a call has returned while its thunk was hidden. So a script counts the return as
// missed at once, and takes that back if the thunk is shown again, or if an exception has ended the call.
void count_missed_returns(int64_t calls) {
  if (process.runs_script()) count_loss(AgentLoss::missed_return, calls);
}

void show_thunk(Frame& frame, SlotReader& slots) {
  const uint32_t number = frame.hidden_thunk;
  frame.hidden_thunk = 0;
  uintptr_t* slot = number != 0 && frame.slot != 0 ? slots.at(frame.slot) : nullptr;
  if (slot != nullptr && *slot == site_of_thunk(number).return_address)
    *slot = address_of(sonde_thunks) + size_t{number} * kThunkSize + THUNK_RETURN;
}

// Shows the thunks of this frame and of those above it.
void show_thunks_from(Thread& thread, Frame* first) {
  const DelicateStep step;
  if (is_leaving()) return;
  SlotReader slots{address_of(&step)};
  for (Frame* frame = first; frame <= thread.top_frame(); ++frame) show_thunk(*frame, slots);
}

}  // namespace

// An unwinder makes a look-up for each frame. Beneath a thunk that is hidden already, so are all the others.
HiddenThunks hide_thunks(Thread& thread, const Registers& registers) {
  SlotReader slots{registers.slot()};
  HiddenThunks hidden;
  for (Frame* frame = thread.top_frame(); frame > thread.root_frame() && frame->hidden_thunk == 0; --frame) {
    if (frame->slot != 0) frame->hidden_thunk = take_thunk_from(slots.at(frame->slot));
    if (frame->hidden_thunk != 0) hidden = {hidden.count + 1, frame};
  }
  if (hidden.count != 0) count_missed_returns(hidden.count);
  return hidden;
}

void end_exception(Thread& thread) { count_missed_returns(-std::exchange(thread.hidden_by_exception, 0)); }

void begin_backtrace(Thread& thread, const Registers& registers) {
  Frame* outermost = hide_thunks(thread, registers).outermost;
  if (outermost == nullptr) return;
  thread.backtrace_slot = registers.slot();
  thread.hidden_by_backtrace = outermost;
}

void end_backtrace(Thread& thread, uintptr_t slot) {
  if (thread.backtrace_slot != slot) return;
  thread.backtrace_slot = 0;
  close_frames_from(thread, slot);
  for (const Frame* frame = thread.hidden_by_backtrace; frame <= thread.top_frame(); ++frame) {
    if (frame->hidden_thunk != 0) count_missed_returns(-1);
  }
  show_thunks_from(thread, thread.hidden_by_backtrace);
}

void show_thunk_at(Thread& thread, uintptr_t address) {
  if (!is_thunk(address)) return;
  const DelicateStep step;
  const uintptr_t number = (address - address_of(sonde_thunks)) / kThunkSize;
  SlotReader slots{address_of(&step)};
  for (Frame* frame = thread.top_frame(); frame > thread.root_frame() && !is_leaving(); --frame) {
    if (frame->hidden_thunk != number) continue;
    count_missed_returns(-1);
    return show_thunk(*frame, slots);
  }
}

void show_thunks(Thread& thread, const Registers& catching) {
  end_exception(thread);
  close_skipped_frames(thread, catching);
  show_thunks_from(thread, thread.root_frame() + 1);
}

// The linker and the planner both write an .eh_frame_hdr as three words, the last of them a count, and then a
// sorted table. Its entries are relative to the header.
uintptr_t find_unwind_entry(uintptr_t address, UnwindBases& bases) {
  struct Entry {
    int32_t start;
    int32_t description;
  };
  FoundObject found{};
  if (!find_stubs(address, found)) return 0;
  const auto* header = pointer_to<const uint32_t>(found.unwind_index);
  const std::span table{reinterpret_cast<const Entry*>(header + 3), header[2]};
  const auto after =
      std::ranges::upper_bound(table, static_cast<int32_t>(address - found.unwind_index), {}, &Entry::start);
  if (after == table.begin()) return 0;
  bases = {0, 0, found.unwind_index + after[-1].start};
  return found.unwind_index + after[-1].description;
}

void remove_parked_thunks(uintptr_t stack_pointer) {
  drop_parked_frames(stack_pointer, [](uintptr_t slot) { take_thunk_from(SlotReader{}.at(slot)); });
}

void remove_all_thunks() {
  static constinit SlotReader slots;
  const auto remove = [](uintptr_t slot) { take_thunk_from(slots.at(slot)); };
  for_each_open_slot(remove);
  for_each_parked_slot(remove);
}

}  // namespace sonde::agent
