// One thread of another process, stopped by ptrace for a moment and let go as if nothing had happened.
//
// The thread is always held at the same kind of stop: within the kernel's delivery of signals, on its way
// back to user mode. There the kernel has yet to decide whether to restart a system call, so putting the
// registers back is enough to resume one. The calling process must have only one thread, and SIGCHLD and
// SIGALRM blocked.
#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <optional>
#include <vector>

#include "base/result.h"
#include "target/control/interrupted_call.h"

namespace sonde {

using Deadline = std::chrono::steady_clock::time_point;

inline Deadline deadline_in(std::chrono::nanoseconds time) { return std::chrono::steady_clock::now() + time; }
inline bool has_passed(Deadline deadline) { return std::chrono::steady_clock::now() >= deadline; }

// Sleeps until some traced thread may have changed its state.
void await_traced_threads(Deadline deadline);

// Attaches to the thread, which runs on, and will stop after an exec. The error's code is ESRCH if the thread
// runs no code of the program's any more, EBUSY if it has another tracer, and EAGAIN if the caller has yet to
// let go of it, perhaps under the id that it had before an exec.
Result<void> seize(pid_t pid, pid_t tid);

class TracedThread {
 public:
  enum class State { running, stopped, gone };

  // The thread has been seized.
  TracedThread(pid_t pid, pid_t tid, const TransferFinisher& finisher = {});
  TracedThread(const TracedThread&) = delete;
  TracedThread& operator=(const TracedThread&) = delete;
  // A thread that has yet to stop is left to release_stragglers().
  ~TracedThread();

  pid_t id() const { return tid_; }
  State state() const { return state_; }
  void set_finisher(const TransferFinisher& finisher) { finisher_ = finisher; }
  // Asks it to stop, unless it has been asked.
  void interrupt();
  // Looks whether it has stopped. It is given any signal that comes first.
  State poll();
  State await(Deadline deadline);
  void reap_if_killed();

  // The rest need it to be stopped. Changes to the registers take effect when it is released.
  port::ThreadRegisters& registers() { return registers_; }

  // These two borrow the thread, with its signals held back. The first returns the result or the negated
  // errno. The second runs code, which must then spin, until `is_done` says so.
  Result<int64_t> make_system_call(uint64_t instruction, long number, const std::array<long, 6>& arguments);
  Result<void> run(uint64_t entry, uint64_t stack, const std::function<bool()>& is_done);

  // Lets it run on, but keeps it traced. It stops again at its next signal. With `watches_calls` it also
  // stops after a system call that was interrupted, and each of its calls waits for poll().
  void resume(bool watches_calls);
  // A thread that is still running is asked to stop, and must be released again once it has.
  void release();

 private:
  void forget_other_threads();
  void let_new_program_go();
  void take_id_of_process();
  bool is_still_stopped();
  std::optional<int> take_status();
  bool has_interrupted_call() const;
  Result<void> borrow(port::ThreadRegisters registers);
  Result<int> next_stop_while_borrowed(const std::function<bool()>& should_interrupt);
  Result<void> return_to_usual_stop();
  void leave_restartable_sequence();
  void restore();

  pid_t pid_;
  pid_t tid_;
  TransferFinisher finisher_;
  State state_ = State::running;
  bool is_interrupted_ = false;
  bool is_in_group_stop_ = false;  // The process has been stopped by a signal.
  port::ThreadRegisters registers_;
  std::optional<uint64_t> own_signal_mask_;  // Set once it has been borrowed.
  std::vector<int> held_signals_;            // Those that could not be blocked meanwhile.
};

// Lets go of the threads that stopped only after their TracedThread had gone. False while some have yet to.
bool release_stragglers();

}  // namespace sonde
