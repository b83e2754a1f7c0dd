// Stops all the threads of a process at once, for as short a time as can be.
#pragma once

#include <list>
#include <vector>

#include "target/control/traced_thread.h"

namespace sonde {

class StoppedProcess {
 public:
  explicit StoppedProcess(pid_t pid) : pid_(pid) {}
  StoppedProcess(const StoppedProcess&) = delete;
  StoppedProcess& operator=(const StoppedProcess&) = delete;
  ~StoppedProcess() { release(); }

  // Transfers that a stop cuts short can be finished only once this is known.
  void set_finisher(const TransferFinisher& finisher);
  // Whether a thread that stands would be sent there.
  bool needs_finisher();

  // A thread may be slow to stop, as in a disk wait or a vfork. The others then run on until it has, so
  // the process is never held for long. The error's code is ETIMEDOUT if that goes on past the deadline,
  // which is at least five seconds for a process with threads and children.
  Result<void> stop_all(Deadline deadline);
  // Stops one thread, and puts it first. No other tracer can then stop them all. With `takes_all` the others
  // are stopped too unless they are slow, so that a signal that strays to one (stray_signal.h) is hidden.
  Result<TracedThread*> stop_one(bool takes_all, Deadline deadline);

  // After a successful stop, these are all stopped.
  std::list<TracedThread>& threads() { return threads_; }

  // Lets one of them run on, still traced, until the next stop_all().
  void resume(TracedThread& thread) const;
  void release();

 private:
  Result<bool> try_to_stop_all(std::chrono::nanoseconds patience);
  Result<void> take(std::vector<pid_t> ids);
  void run_until_a_slow_thread_stands(Deadline deadline);
  bool await_all(Deadline deadline);

  pid_t pid_;
  TransferFinisher finisher_;
  bool has_children_ = false;  // Some were seen since the threads were last released.
  std::list<TracedThread> threads_;
};

}  // namespace sonde
