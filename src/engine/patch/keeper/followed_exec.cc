#include "engine/patch/keeper/followed_exec.h"

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "target/control/traced_thread.h"

namespace sonde::patch {

Result<FollowedExec> FollowedExec::begin(pid_t pid, pid_t tid) {
  TRY(seize(pid, tid));
  ::ptrace(PTRACE_INTERRUPT, tid, 0, 0);
  return FollowedExec{pid, tid};
}

void FollowedExec::cancel() {
  is_cancelled_ = true;
  ::ptrace(PTRACE_INTERRUPT, tid_, 0, 0);
}

FollowedExec::State FollowedExec::advance() {
  for (;;) {
    int status = 0;
    const pid_t found = ::waitpid(tid_, &status, WNOHANG | __WALL);
    // A thread that runs a new program takes the id of its process.
    if (found < 0 && tid_ != pid_) {
      tid_ = pid_;
      continue;
    }
    if (found == 0) return State::waiting;
    if (found < 0 || !WIFSTOPPED(status)) return State::over;
    if (const State state = take_stop(status); state != State::waiting) return state;
  }
}

bool FollowedExec::has_exec_failed() {
  __ptrace_syscall_info call{};
  ::ptrace(PTRACE_GET_SYSCALL_INFO, tid_, sizeof call, &call);
  if (call.op == PTRACE_SYSCALL_INFO_ENTRY)
    is_in_exec_ = call.entry.nr == SYS_execve || call.entry.nr == SYS_execveat;
  return call.op == PTRACE_SYSCALL_INFO_EXIT && is_in_exec_;
}

FollowedExec::State FollowedExec::take_stop(int status) {
  const int event = status >> 16;
  const bool is_system_call = WSTOPSIG(status) == (SIGTRAP | 0x80);
  const long signal = event == 0 && !is_system_call ? WSTOPSIG(status) : 0;
  if (is_cancelled_ || (is_system_call && has_exec_failed()))
    return ::ptrace(PTRACE_DETACH, tid_, 0, signal) == 0 ? State::over : State::waiting;
  if (event == PTRACE_EVENT_EXEC) {
    ::ptrace(PTRACE_INTERRUPT, tid_, 0, 0);
    ::ptrace(PTRACE_CONT, tid_, 0, 0);
    return State::has_started;
  }
  // In a group stop, the thread stays stopped until SIGCONT.
  const bool is_group_stop = event == PTRACE_EVENT_STOP && WSTOPSIG(status) != SIGTRAP;
  ::ptrace(is_group_stop ? PTRACE_LISTEN : PTRACE_SYSCALL, tid_, 0, signal);
  return State::waiting;
}

}  // namespace sonde::patch
