// Traces one thread from just before its exec to the first instruction of the new program.
//
// The thread is stepped from one system call to the next, so that a failed exec is seen too, and nobody need
// say that it has failed.
#pragma once

#include <sys/types.h>

#include "base/result.h"

namespace sonde::patch {

class FollowedExec {
 public:
  static Result<FollowedExec> begin(pid_t pid, pid_t tid);

  enum class State {
    waiting,
    over,         // The thread is no longer traced.
    has_started,  // The thread now has the process's id, and has been asked to stop. See TracedThread.
  };
  // Does not block.
  State advance();
  // The thread will be let go at its next stop.
  void cancel();

  pid_t pid() const { return pid_; }

 private:
  FollowedExec(pid_t pid, pid_t tid) : pid_(pid), tid_(tid) {}
  State take_stop(int status);
  bool has_exec_failed();

  pid_t pid_;
  pid_t tid_;
  bool is_in_exec_ = false;
  bool is_cancelled_ = false;
};

}  // namespace sonde::patch
