#include "target/control/traced_thread.h"

#include <elf.h>
#include <linux/rseq.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <list>
#include <set>
#include <span>

#include "base/clock.h"
#include "base/process_memory.h"
#include "base/text.h"
#include "target/code/mapped_code.h"
#include "target/control/remote_memory.h"
#include "target/process.h"

namespace sonde {
namespace {

using namespace std::chrono_literals;

constexpr int kSystemCallStop = SIGTRAP | 0x80;
constexpr std::array kFaultSignals = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS};

std::list<TracedThread>& stragglers() {
  static auto* const threads = new std::list<TracedThread>;
  return *threads;
}

std::set<TracedThread*>& all_traced() {
  static auto* const threads = new std::set<TracedThread*>;
  return *threads;
}

// An exec kills its process's other threads, and cannot go on until their tracer has reaped them.
void reap_killed_threads() {
  for (TracedThread* thread : all_traced()) thread->reap_if_killed();
}

sigset_t set_of(int signal) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, signal);
  return set;
}

// Such an exec also holds a lock that PTRACE_SEIZE waits for, so a timer has the reaping done meanwhile. Its
// signal is blocked at all other times, and its handler can therefore do anything. Returns zero or an errno.
int seize_once(pid_t tid, long options) {
  struct sigaction reaping {};
  reaping.sa_handler = [](int) { reap_killed_threads(); };
  ::sigaction(SIGALRM, &reaping, nullptr);
  const sigset_t alarm = set_of(SIGALRM);
  ::ualarm(10'000, 10'000);
  ::sigprocmask(SIG_UNBLOCK, &alarm, nullptr);
  const long result = ::ptrace(PTRACE_SEIZE, tid, 0, options);
  const int code = result == 0 ? 0 : errno;
  ::sigprocmask(SIG_BLOCK, &alarm, nullptr);
  ::ualarm(0, 0);
  return code;
}

bool await_stop_signal(Deadline deadline) {
  const sigset_t child = set_of(SIGCHLD);
  const timespec patience = timespec_of(std::max(deadline - std::chrono::steady_clock::now(), 0ns));
  return ::sigtimedwait(&child, nullptr, &patience) > 0;
}

Error thread_has_ended() { return {"it has ended", ESRCH}; }

bool is_event_stop(int status) { return status >> 16 == PTRACE_EVENT_STOP; }

bool transfer_registers(__ptrace_request request, pid_t tid, port::ThreadRegisters& registers) {
  iovec all{&registers.raw, sizeof registers.raw};
  return ::ptrace(request, tid, NT_PRSTATUS, &all) == 0;
}

bool is_fault(const siginfo_t& signal) {
  return signal.si_code > 0 && std::ranges::count(kFaultSignals, signal.si_signo) > 0;
}

// The stop comes before any signal. A fault's belongs to the registers as they are, so it must be delivered
// before they change. That is the next thing that the thread will do.
bool has_pending_fault(pid_t tid) {
  std::array<siginfo_t, 8> pending{};
  const __ptrace_peeksiginfo_args first{0, 0, pending.size()};
  const long count = ::ptrace(PTRACE_PEEKSIGINFO, tid, &first, pending.data());
  uint64_t blocked = 0;
  if (count <= 0 || ::ptrace(PTRACE_GETSIGMASK, tid, sizeof blocked, &blocked) != 0) return false;
  return std::ranges::any_of(std::span{pending}.first(count), [&](const siginfo_t& signal) {
    return is_fault(signal) && (blocked >> (signal.si_signo - 1) & 1) == 0;
  });
}

// Threads that the kernel runs for io_uring or vhost are listed with the program's own.
bool is_kernel_worker(const std::string& folder) {
  constexpr uint64_t kWorkerFlags = 0x10 | 0x4000;  // PF_IO_WORKER and PF_USER_WORKER.
  return (read_task_stat(folder).value_or(TaskStat{}).flags & kWorkerFlags) != 0;
}

bool is_own_tracee(pid_t tid) {
  siginfo_t event{};
  return ::waitid(P_PID, tid, &event, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

Error explain_failed_seize(pid_t pid, pid_t tid) {
  const std::string folder = fmt::format("{}/task/{}", proc_folder(pid), task_of(pid, tid).in_proc);
  const std::vector<std::string> tracer = values_of(folder + "/status", "TracerPid:");
  if (!is_thread_alive(pid, tid) || is_kernel_worker(folder)) return thread_has_ended();
  if (tracer.empty() || tracer.front() == "0") return explain_refusal_to_trace(pid);
  if (is_own_tracee(tid)) return {"one of its threads has yet to stop for an earlier request", EAGAIN};
  const std::string name = read_setting("/proc/" + tracer.front() + "/comm").value_or("?");
  return {fmt::format("it is being traced by {} (process {})", printable(name), tracer.front()), EBUSY};
}

}  // namespace

void await_traced_threads(Deadline deadline) {
  if (await_stop_signal(std::min(deadline, deadline_in(2ms))) || has_passed(deadline)) return;
  reap_killed_threads();
  await_stop_signal(deadline);
}

// A sampler holds a thread only for microseconds, so a refusal is tried again.
Result<void> seize(pid_t pid, pid_t tid) {
  for (const Deadline limit = deadline_in(2ms);; ::usleep(100)) {
    const int code = seize_once(tid, PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC);
    if (code == 0) return {};
    if (code == ESRCH) return thread_has_ended();
    const Error failure = explain_failed_seize(pid, tid);
    if (failure.os_code == ESRCH || has_passed(limit)) return failure;
  }
}

TracedThread::TracedThread(pid_t pid, pid_t tid, const TransferFinisher& finisher)
    : pid_(pid), tid_(tid), finisher_(finisher) {
  all_traced().insert(this);
}

TracedThread::~TracedThread() {
  release();
  all_traced().erase(this);
  if (state_ == State::running) stragglers().emplace_back(pid_, tid_, finisher_).is_interrupted_ = true;
}

void TracedThread::interrupt() {
  if (state_ == State::running && !std::exchange(is_interrupted_, true))
    ::ptrace(PTRACE_INTERRUPT, tid_, 0, 0);
}

bool release_stragglers() {
  stragglers().remove_if([](TracedThread& thread) { return thread.poll() != TracedThread::State::running; });
  return stragglers().empty();
}

void TracedThread::reap_if_killed() {
  siginfo_t event{};
  if (state_ == State::gone || ::waitid(P_PID, tid_, &event, WEXITED | WNOHANG | WNOWAIT | __WALL) != 0 ||
      event.si_pid == 0 || event.si_code == CLD_TRAPPED)
    return;
  ::waitpid(tid_, nullptr, WNOHANG | __WALL);
  state_ = State::gone;
}

// All that is known of them is about the old program.
void TracedThread::forget_other_threads() {
  for (TracedThread* thread : all_traced()) {
    if (thread != this && thread->pid_ == pid_) thread->state_ = State::gone;
  }
}

void TracedThread::let_new_program_go() {
  ::ptrace(PTRACE_DETACH, pid_, 0, 0);
  forget_other_threads();
  state_ = State::gone;
}

// A thread that runs a new program takes the id of its process. If it was seized as its exec ended, it does
// not stop to report that, and a request to stop went to an id that no longer exists.
void TracedThread::take_id_of_process() {
  tid_ = pid_;
  if (!is_own_tracee(tid_)) return;
  forget_other_threads();
  if (std::exchange(is_interrupted_, false)) interrupt();
}

// While the first thread stands, another may run a new program, and so take over its id.
bool TracedThread::is_still_stopped() {
  siginfo_t stop{};
  if (state_ == State::stopped && tid_ == pid_ && ::ptrace(PTRACE_GETSIGINFO, tid_, 0, &stop) == 0 &&
      stop.si_code >> 8 == PTRACE_EVENT_EXEC)
    let_new_program_go();
  return state_ == State::stopped;
}

// Returns the status of a new stop, if there is one.
std::optional<int> TracedThread::take_status() {
  if (state_ == State::gone) return std::nullopt;
  int status = 0;
  pid_t found = ::waitpid(tid_, &status, WNOHANG | __WALL);
  if (found < 0 && tid_ != pid_) {
    take_id_of_process();
    found = ::waitpid(tid_, &status, WNOHANG | __WALL);
  }
  if (found == 0) return std::nullopt;
  if (found > 0 && WIFSTOPPED(status) && status >> 16 != PTRACE_EVENT_EXEC) return status;
  if (found > 0 && WIFSTOPPED(status)) let_new_program_go();
  state_ = State::gone;
  return std::nullopt;
}

bool TracedThread::has_interrupted_call() const {
  port::ThreadRegisters copy;
  return transfer_registers(PTRACE_GETREGSET, tid_, copy) && hide_interrupt(pid_, tid_, copy, finisher_);
}

TracedThread::State TracedThread::poll() {
  const std::optional<int> status = state_ == State::running ? take_status() : std::nullopt;
  if (!status) return state_;
  const bool is_at_call = WSTOPSIG(*status) == kSystemCallStop;
  if (is_at_call && !is_interrupted_ && !has_interrupted_call()) {
    ::ptrace(PTRACE_SYSCALL, tid_, 0, 0);
  } else if (!is_event_stop(*status)) {
    // Any stop uses up the request for one.
    is_interrupted_ = false;
    interrupt();
    ::ptrace(PTRACE_CONT, tid_, 0, is_at_call ? 0L : long{WSTOPSIG(*status)});
  } else if (has_pending_fault(tid_)) {
    ::ptrace(PTRACE_CONT, tid_, 0, 0);
  } else if (transfer_registers(PTRACE_GETREGSET, tid_, registers_)) {
    state_ = State::stopped;
    is_interrupted_ = true;
    is_in_group_stop_ = WSTOPSIG(*status) != SIGTRAP;
    leave_restartable_sequence();
  }
  return state_;
}

TracedThread::State TracedThread::await(Deadline deadline) {
  while (poll() == State::running && !has_passed(deadline)) await_traced_threads(deadline);
  return state_;
}

// The kernel aborts an interrupted sequence only if it finds the thread there on the way back to user mode.
// It would not, if the thread had been borrowed or moved in between.
void TracedThread::leave_restartable_sequence() {
  __ptrace_rseq_configuration area{};
  uint64_t current = 0;
  rseq_cs sequence{};
  if (registers_.is_in_system_call() ||
      ::ptrace(PTRACE_GET_RSEQ_CONFIGURATION, tid_, sizeof area, &area) <= 0 ||
      read_process(tid_, area.rseq_abi_pointer + offsetof(rseq, rseq_cs), &current, sizeof current) == 0 ||
      current == 0 || read_process(tid_, current, &sequence, sizeof sequence) != sizeof sequence)
    return;
  if (registers_.pc() - sequence.start_ip < sequence.post_commit_offset) registers_.set_pc(sequence.abort_ip);
}

// A fault's signal is not blocked, since the kernel would then take away the program's handler for it.
Result<void> TracedThread::borrow(port::ThreadRegisters registers) {
  if (!is_still_stopped()) return thread_has_ended();
  if (!own_signal_mask_) {
    uint64_t mask = 0;
    if (::ptrace(PTRACE_GETSIGMASK, tid_, sizeof mask, &mask) != 0) return thread_has_ended();
    own_signal_mask_ = mask;
    mask = ~uint64_t{0};
    for (const int signal : kFaultSignals) mask &= ~(uint64_t{1} << (signal - 1));
    ::ptrace(PTRACE_SETSIGMASK, tid_, sizeof mask, &mask);
  }
  if (!transfer_registers(PTRACE_SETREGSET, tid_, registers)) return thread_has_ended();
  return {};
}

// There is no time limit, since a borrowed thread cannot be left as it is. The end of a process's first
// thread is not reported until the others have been reaped, so this looks for that itself.
Result<int> TracedThread::next_stop_while_borrowed(const std::function<bool()>& should_interrupt) {
  for (Deadline next_look = deadline_in(10ms);;
       await_traced_threads(deadline_in(should_interrupt ? 20us : 10ms))) {
    if (const std::optional<int> status = take_status()) return *status;
    if (state_ == State::gone) return thread_has_ended();
    if (should_interrupt && should_interrupt()) ::ptrace(PTRACE_INTERRUPT, tid_, 0, 0);
    if (!has_passed(next_look)) continue;
    next_look = deadline_in(10ms);
    if (is_thread_alive(pid_, tid_)) continue;
    state_ = State::running;
    return thread_has_ended();
  }
}

Result<void> TracedThread::return_to_usual_stop() {
  for (;;) {
    ::ptrace(PTRACE_INTERRUPT, tid_, 0, 0);
    ::ptrace(PTRACE_CONT, tid_, 0, 0);
    const int status = TRY(next_stop_while_borrowed(nullptr));
    if (is_event_stop(status)) return {};
    held_signals_.push_back(WSTOPSIG(status));
  }
}

Result<int64_t> TracedThread::make_system_call(uint64_t instruction, long number,
                                               const std::array<long, 6>& arguments) {
  port::ThreadRegisters registers = registers_;
  registers.aim_at_system_call(instruction, number, arguments);
  TRY(borrow(registers));
  // The thread stops as the call begins, and as it ends.
  for (int stops = 0; stops < 2;) {
    ::ptrace(PTRACE_SYSCALL, tid_, 0, 0);
    const int status = TRY(next_stop_while_borrowed(nullptr));
    if (WSTOPSIG(status) == kSystemCallStop) {
      ++stops;
    } else if (!is_event_stop(status)) {
      held_signals_.push_back(WSTOPSIG(status));
    }
  }
  transfer_registers(PTRACE_GETREGSET, tid_, registers);
  TRY(return_to_usual_stop());
  return registers.result();
}

Result<void> TracedThread::run(uint64_t entry, uint64_t stack, const std::function<bool()>& is_done) {
  port::ThreadRegisters registers = registers_;
  registers.aim_at_code(entry, stack);
  TRY(borrow(registers));
  for (;;) {
    ::ptrace(PTRACE_CONT, tid_, 0, 0);
    const int status = TRY(next_stop_while_borrowed(is_done));
    if (is_event_stop(status)) {
      if (is_done()) return {};
      continue;
    }
    siginfo_t signal{};
    ::ptrace(PTRACE_GETSIGINFO, tid_, 0, &signal);
    if (is_fault(signal)) {
      TRY(return_to_usual_stop());
      return error("sonde's code got signal {} in it, which was not passed on", signal.si_signo);
    }
    held_signals_.push_back(signal.si_signo);
  }
}

void TracedThread::restore() {
  if (const std::optional<uint64_t> mask = std::exchange(own_signal_mask_, std::nullopt))
    ::ptrace(PTRACE_SETSIGMASK, tid_, sizeof *mask, &*mask);
  for (const int signal : std::exchange(held_signals_, {})) ::syscall(SYS_tgkill, pid_, tid_, signal);
  hide_interrupt(pid_, tid_, registers_, finisher_);
  transfer_registers(PTRACE_SETREGSET, tid_, registers_);
}

void TracedThread::resume(bool watches_calls) {
  if (!is_still_stopped()) return;
  restore();
  const __ptrace_request go_on = watches_calls ? PTRACE_SYSCALL : PTRACE_CONT;
  ::ptrace(is_in_group_stop_ ? PTRACE_LISTEN : go_on, tid_, 0, 0);
  state_ = State::running;
  is_interrupted_ = false;
}

void TracedThread::release() {
  if (state_ == State::running) interrupt();
  if (!is_still_stopped()) return;
  restore();
  // This fails if the thread has been killed meanwhile, and then it has yet to be reaped.
  state_ = ::ptrace(PTRACE_DETACH, tid_, 0, 0) == 0 ? State::gone : State::running;
}

}  // namespace sonde
