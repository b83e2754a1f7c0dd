// Keeps a thread's frames in step with its stack, and charges time to them. These are the hooks' slow paths.
//
// An entry opens a Frame and a return closes it, but an exception or a longjmp skips the returns. So each
// frame records its slot, the place of the call's return address on the stack. A frame whose slot lies
// beneath the stack pointer cannot be in progress, and is closed at the next event. A tail call reuses its
// caller's slot, so one return closes both frames.
//
// A signal handler may run hooks between any two instructions of another hook. A frame's slot is therefore
// set last and cleared first, and a frame without one is passed over.
#pragma once

#include "agent/calls/thread.h"

namespace sonde::agent {

// One event on the slow path. Charges the time since the previous event, and keeps its own duration,
// page faults included, out of the profile.
class Event {
 public:
  // `cost` is this hook's calibrated cost. `began` is the time-stamp counter as it began, if that was read.
  Event(Thread& thread, int64_t cost, uint64_t began = 0);
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

 private:
  Thread& thread_;
};

// The innermost frame that no interrupted hook is opening or closing.
Frame* top_complete_frame(Thread& thread);

// Whether a call with this slot cannot be in progress once the stack pointer is there.
bool is_beneath(const Thread& thread, uintptr_t slot, uintptr_t stack_pointer);

// Opens a frame without counting a call. Null if there is no room.
Frame* open_frame(Thread& thread, uint32_t function, uintptr_t slot);

// Ends the calls of the frames above `frame`.
void close_frames_above(Thread& thread, Frame* frame, const Registers* returning = nullptr);

// Ends the calls that cannot be in progress when the stack pointer is just above `slot`.
void close_frames_from(Thread& thread, uintptr_t slot);

// At a function's entry, ends the calls that an exception or a jump has skipped.
void close_skipped_frames(Thread& thread, const Registers& registers);

// Ends the calls that a longjmp skips. The jump may also abandon a hook that a signal handler interrupted.
void jump_to(Thread& thread, uintptr_t stack_pointer);

// Gives the frames in progress nodes under the thread's new record.
void reopen_frames(Thread& thread);

// Ends the calls in progress in a record whose thread is leaving it, and keeps the frames.
void end_calls_in_record(Thread& thread, uint64_t end);

// If a hooked function tail-called this one, ends that call and puts back the real return address.
void restore_return_address(Registers& registers);

}  // namespace sonde::agent
