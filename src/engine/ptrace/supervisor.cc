#include "engine/ptrace/supervisor.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "base/close_all.h"
#include "engine/ptrace/seccomp.h"
#include "port/machine.h"

namespace sonde::ptrace {
namespace {

// The calls that write, and those after which a process that is not traced may.
constexpr uint64_t kCallsThatShow[] = {
    SYS_write,           SYS_writev,    SYS_pwrite64,       SYS_pwritev,     SYS_pwritev2,     SYS_sendto,
    SYS_sendmsg,         SYS_sendmmsg,  SYS_sendfile,       SYS_splice,      SYS_tee,          SYS_vmsplice,
    SYS_copy_file_range, SYS_io_submit, SYS_io_uring_enter, port::kForkCall, port::kVforkCall, SYS_clone,
    SYS_clone3,          SYS_kill,      SYS_exit_group};

volatile sig_atomic_t is_told_to_stop = 0;

// The signal may come just before a wait begins, so it is repeated until it has been seen.
void on_stop_signal(int /*number*/) {
  constexpr itimerval kSoon{{0, 1000}, {0, 1000}};
  if (is_told_to_stop == 0) ::setitimer(ITIMER_REAL, &kSoon, nullptr);
  is_told_to_stop = 1;
}

// Detaches the supervisor, so that no terminal's signal reaches it and it holds nobody's pipe open.
void stand_apart(const Duty& duty, int report) {
  ::setsid();
  ::prctl(PR_SET_NAME, "sonde-ptrace");
  close_all_but(std::array{std::min(report, duty.printer), std::max(report, duty.printer)});
  [[maybe_unused]] const int moved = ::chdir("/");
  struct sigaction action {};
  action.sa_handler = on_stop_signal;
  ::sigaction(kStopSignal, &action, nullptr);
  sigset_t blocked;
  sigfillset(&blocked);
  sigdelset(&blocked, kStopSignal);
  ::sigprocmask(SIG_SETMASK, &blocked, nullptr);
  ::prctl(PR_SET_PDEATHSIG, kStopSignal);
  if (::getppid() != duty.sonde) on_stop_signal(kStopSignal);
}

class Supervisor {
 public:
  Supervisor(const Duty& duty, Handlers& handlers, ir::Ring& ring)
      : duty_(duty),
        handlers_(handlers),
        ring_(ring),
        awaits_exec_(duty.scope.is_command() && !duty.is_filtered),
        stops_at_every_call_(!duty.is_filtered) {}

  Refusal attach() {
    if (duty_.scope.is_command()) return {duty_.command, seize(duty_.command)};
    for (const pid_t tid : duty_.scope.threads) {
      if (const int code = seize(tid)) return {tid, code};
    }
    for (const pid_t pid : duty_.scope.processes) {
      if (const int code = seize_process(pid)) return {pid, code};
    }
    // A descendant may have ended, or may have been born to a seized thread and be ours already.
    for (const pid_t pid :
         duty_.scope.takes_descendants ? present_descendants(duty_.scope) : std::vector<pid_t>{}) {
      const int code = seize_process(pid);
      if (code != 0 && !has_ended(watch_process(pid)) && !is_ours(pid)) return {pid, code};
    }
    return {};
  }

  void record() {
    while (is_told_to_stop == 0 && (serve(0) || errno == EINTR)) {
    }
    // The target's own end may be among what has not been seen yet.
    for (size_t rounds = 2 * tracees_.size() + 64; rounds > 0 && serve(WNOHANG);) --rounds;
  }

  void keep_running() {
    constexpr itimerval kNever{};
    is_recording_ = false;
    is_told_to_stop = 1;
    ::setitimer(ITIMER_REAL, &kNever, nullptr);
    while (serve(0) || errno == EINTR) {
    }
  }

 private:
  static bool is_ours(pid_t pid) {
    return values_of(proc_folder(pid) + "/status", "TracerPid:") == values_of("/proc/self/status", "Pid:");
  }

  // Threads come and go meanwhile. One that a seized thread has made is traced already, and cannot be seized
  // again.
  int seize_process(pid_t pid) {
    const size_t at_first = tracees_.size();
    int code = ESRCH;
    for (size_t before = SIZE_MAX; std::exchange(before, tracees_.size()) != tracees_.size();) {
      for (const Thread& thread : threads_of(pid))
        code = tracees_.contains(thread.id) ? code : seize(thread.id);
    }
    return tracees_.size() == at_first ? code : 0;
  }

  int seize(pid_t tid) {
    const long options =
        PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | (duty_.is_filtered ? PTRACE_O_TRACESECCOMP : 0) |
        (duty_.scope.inherits ? PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE : 0);
    if (is_dumping_core(proc_folder(tid))) return ESRCH;
    if (::ptrace(PTRACE_SEIZE, tid, nullptr, options) != 0) return errno;
    tracee(tid);
    if (duty_.is_filtered) return 0;
    ::ptrace(PTRACE_INTERRUPT, tid, nullptr, nullptr);
    // The command must not get to its exec before it is being stopped at calls.
    if (duty_.scope.is_command()) serve(0);
    return 0;
  }

  Tracee& tracee(pid_t tid) {
    const auto [place, is_new] = tracees_.try_emplace(tid);
    if (is_new) {
      const Result<pid_t> pid = process_of_thread(tid);
      place->second.pid = pid ? *pid : tid;
      place->second.tid = tid;
    }
    return place->second;
  }

  // Yields false if no thread had stopped or ended.
  bool serve(int wait_options) {
    int status = 0;
    const pid_t tid = ::waitpid(-1, &status, __WALL | wait_options);
    if (tid <= 0) return false;
    if (WIFSTOPPED(status)) {
      on_stop(tid, WSTOPSIG(status), status >> 16);
      return true;
    }
    if (is_recording_) handlers_.send_notice(tracee(tid), ir::record::kThreadEnd, status, {}, send_);
    wait_until_printed();
    tracees_.erase(tid);
    return true;
  }

  void on_stop(pid_t tid, int signal, int event) {
    if (event == PTRACE_EVENT_EXEC) take_leaders_place(tid);
    Tracee& stopped = tracee(tid);
    if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
      ::ptrace(PTRACE_LISTEN, tid, nullptr, nullptr);
      return;
    }
    const bool is_call = event == PTRACE_EVENT_SECCOMP || signal == (SIGTRAP | 0x80);
    const bool is_signal = event == 0 && !is_call;
    if (is_call) on_call(stopped);
    if (siginfo_t info{}; is_signal && is_recording_ && ::ptrace(PTRACE_GETSIGINFO, tid, nullptr, &info) == 0)
      handlers_.send_notice(stopped, ir::record::kSignal, signal,
                            {reinterpret_cast<const char*>(&info), sizeof info}, send_);
    if (may_print_next(stopped, is_call)) wait_until_printed();
    const bool stops_again =
        stopped.own_registers || (is_recording_ && (stops_at_every_call_ || stopped.awaits_end()));
    ::ptrace(stops_again ? PTRACE_SYSCALL : PTRACE_CONT, tid, nullptr, is_signal ? long{signal} : 0L);
  }

  // Whether something may be printed, by the thread or because of it, before it stops again.
  bool may_print_next(const Tracee& stopped, bool is_call) const {
    if (!stops_at_every_call_) return !stopped.awaits_end();
    return is_call && stopped.is_at_start && std::ranges::count(kCallsThatShow, stopped.number) > 0;
  }

  void take_leaders_place(pid_t leader) {
    unsigned long former = 0;
    if (::ptrace(PTRACE_GETEVENTMSG, leader, nullptr, &former) != 0 || static_cast<pid_t>(former) == leader)
      return;
    Tracee moved = std::move(tracee(static_cast<pid_t>(former)));
    tracees_.erase(static_cast<pid_t>(former));
    if (is_recording_)
      handlers_.send_notice(tracee(leader), ir::record::kThreadEnd, ir::record::kSuperseded, {}, send_);
    moved.tid = leader;
    moved.name_file.reset();
    tracees_[leader] = std::move(moved);
  }

  void on_call(Tracee& stopped) {
    __ptrace_syscall_info info{};
    if (::ptrace(PTRACE_GET_SYSCALL_INFO, stopped.tid, sizeof info, &info) <= 0) return;
    stopped.is_at_start = info.op != PTRACE_SYSCALL_INFO_EXIT;
    const bool is_second_stop =
        std::exchange(stopped.has_stopped_before_filters, info.op == PTRACE_SYSCALL_INFO_ENTRY) &&
        info.op == PTRACE_SYSCALL_INFO_SECCOMP;
    if (!stopped.is_at_start) {
      if (const auto own = std::exchange(stopped.own_registers, std::nullopt))
        restore_arguments(stopped.tid, *own);
      if (is_recording_ && stopped.awaits_end())
        handlers_.run(stopped, info.exit.rval, ring_.tallies(), send_);
      return;
    }
    if (is_recording_ && !is_second_stop) record_start(stopped, info);
    if (info.op != PTRACE_SYSCALL_INFO_SECCOMP || !is_native_call(info.arch)) return;
    const Confinement asked = confinement_of(info.seccomp.nr, info.seccomp.args);
    // A call that the program's own filter denies never reaches sonde's.
    if (asked != Confinement::none) stops_at_every_call_ = true;
    if (asked == Confinement::strict) stopped.own_registers = replace_strict_mode(stopped.tid);
  }

  void record_start(Tracee& stopped, const __ptrace_syscall_info& info) {
    if (!is_native_call(info.arch)) {
      ++ring_.tally(ir::Ring::Tally::foreign_calls);
      return;
    }
    if (info.entry.nr == SYS_execve) awaits_exec_ = false;
    if (awaits_exec_) return;
    stopped.number = info.entry.nr;
    std::ranges::copy(info.entry.args, stopped.arguments.begin());
    stopped.stack_pointer = info.stack_pointer;
    handlers_.run(stopped, std::nullopt, ring_.tallies(), send_);
  }

  // The target is stopped anyway, so it waits for the reader and nothing is lost.
  void send(std::span<const int64_t> record) {
    while (!ring_.write(record.data(), record.size()) && ::getppid() == duty_.sonde) ::usleep(200);
    has_unprinted_ = true;
  }

  // A line must come before whatever the target prints next. If sonde is stopped, or its output is blocked,
  // the target goes on, and does not wait again until sonde has answered.
  void wait_until_printed() {
    constexpr int kPatienceMs = 2000;
    if (duty_.printer < 0 || is_told_to_stop != 0 || !std::exchange(has_unprinted_, false)) return;
    char byte = 0;
    if (is_unanswered_ && ::recv(duty_.printer, &byte, 1, MSG_DONTWAIT) != 1) return;
    pollfd answer{duty_.printer, POLLIN, 0};
    is_unanswered_ = ::send(duty_.printer, &byte, 1, MSG_NOSIGNAL) != 1 ||
                     ::poll(&answer, 1, kPatienceMs) != 1 ||
                     ::recv(duty_.printer, &byte, 1, MSG_DONTWAIT) != 1;
  }

  const Duty& duty_;
  Handlers& handlers_;
  ir::Ring& ring_;
  const Handlers::Send send_ = [this](std::span<const int64_t> record) { send(record); };
  std::map<pid_t, Tracee> tracees_;
  bool awaits_exec_;
  bool stops_at_every_call_;
  bool is_recording_ = true;
  bool has_unprinted_ = false;
  bool is_unanswered_ = false;
};

}  // namespace

// When a tracer exits, the kernel lets its threads go on.
void supervise(const Duty& duty, Handlers& handlers, ir::Ring& ring, Fd report) {
  stand_apart(duty, report.get());
  Supervisor supervisor{duty, handlers, ring};
  const Refusal refusal = supervisor.attach();
  if (::write(report.get(), &refusal, sizeof refusal) < 0 || refusal.code != 0) ::_exit(1);
  supervisor.record();
  report.reset();
  if (duty.is_filtered) supervisor.keep_running();
  ::_exit(0);
}

}  // namespace sonde::ptrace
