// Samples a running thread by ptrace, where perf events are refused.
//
// The thread is traced only for the microseconds of one sample, so its signals, its children and its
// debuggers are as they would be. The interrupt is hidden from its system calls (interrupted_call.h).
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>

#include "engine/patch/sampling/stack_walk.h"

namespace sonde::patch {

class Interrupter {
 public:
  // SIGCHLD must be blocked in all of sonde's threads.
  static Result<Interrupter> create(pid_t command);

  // Readable when a thread may have stopped.
  const Fd& descriptor() const { return signals_; }

  // Asks the record's thread to stop, given its folder under /proc. False if it may not be traced.
  bool interrupt(SampledProgram& program, uint32_t record, pid_t pid, pid_t tid, const std::string& folder);
  bool is_awaited(pid_t tid) const { return awaited_.contains(tid); }
  size_t awaited() const { return awaited_.size(); }
  // Call it before the program is destroyed. Its threads are still let go when they stop.
  void forget(const SampledProgram& program);

  // Lets each thread that has stopped go on, and then passes its sample to `take`. `was_in_kernel` says that
  // the thread stopped on its way back from a system call or a page fault.
  using Take = std::function<void(const ThreadState& thread, uint64_t ticks, bool was_in_kernel)>;
  void collect(const Take& take);

 private:
  struct Awaited {
    SampledProgram* program;  // Null once it is forgotten.
    uint32_t record;
    pid_t pid;
  };

  // Returns whether the thread is no longer traced.
  bool collect_one(pid_t tid, const Awaited& awaited, const Take& take);

  pid_t command_ = 0;
  Fd signals_;
  std::map<pid_t, Awaited> awaited_;
  std::vector<uint8_t> stack_;
};

}  // namespace sonde::patch
