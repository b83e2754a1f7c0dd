#include "engine/patch/sampling/interrupter.h"

#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>

#include "base/fd.h"
#include "base/process_memory.h"
#include "engine/patch/sampling/stack_memory.h"
#include "engine/patch/ticks.h"
#include "target/control/interrupted_call.h"
#include "target/process.h"

namespace sonde::patch {
namespace {

constexpr uint64_t kResumeFlag = 1 << 16;

void mark_interrupted(const SampledProgram& program, uint32_t record, bool interrupted) {
  program.arena().set_word(program.record_offset(record) + offsetof(agent::ThreadRecord, interrupted),
                           interrupted);
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

}  // namespace

Result<Interrupter> Interrupter::create(pid_t command) {
  sigset_t child;
  sigemptyset(&child);
  sigaddset(&child, SIGCHLD);
  Interrupter made;
  made.command_ = command;
  made.signals_ = Fd{::signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK)};
  if (!made.signals_) return os_error(errno, "cannot watch for stopped threads");
  return made;
}

bool Interrupter::interrupt(SampledProgram& program, uint32_t record, pid_t pid, pid_t tid,
                            const std::string& folder) {
  // A thread leaves its record before it runs another program, and then waits for this mark to be cleared.
  mark_interrupted(program, record, true);
  const bool is_wanted =
      program.record(record).state != agent::RecordState::free && program.record(record).tid == tid;
  const bool is_allowed = program.header().refuses_interrupts == 0;
  if (is_wanted && is_allowed && ::ptrace(PTRACE_SEIZE, tid, nullptr, nullptr) == 0) {
    // A dump cannot begin from here on, since its signal would stop the thread first.
    if (!is_dumping_core(folder)) ::ptrace(PTRACE_INTERRUPT, tid, nullptr, nullptr);
    awaited_[tid] = {&program, record, pid};
    return true;
  }
  const bool is_refused = is_wanted && (!is_allowed || errno != ESRCH);
  mark_interrupted(program, record, false);
  return !is_refused;
}

void Interrupter::forget(const SampledProgram& program) {
  for (auto& [tid, awaited] : awaited_) {
    if (awaited.program == &program) awaited.program = nullptr;
  }
}

bool Interrupter::collect_one(pid_t tid, const Awaited& awaited, const Take& take) {
  siginfo_t event{};
  if (::waitid(P_PID, tid, &event, WSTOPPED | WEXITED | WNOHANG | WNOWAIT | __WALL) != 0) return true;
  if (event.si_pid == 0) return false;
  if (event.si_code != CLD_TRAPPED) {
    // The thread has ended, and its parent learns of that once sonde has reaped it. The command's parent is
    // sonde itself, which reaps it elsewhere.
    if (tid != command_) ::waitid(P_PID, tid, &event, WEXITED | WNOHANG | __WALL);
    return true;
  }
  // The thread may have stopped for a signal of its own first, which must be passed on.
  const int signal = event.si_status >> 8 == PTRACE_EVENT_STOP ? 0 : event.si_status;
  port::ThreadRegisters repaired;
  if (::ptrace(PTRACE_GETREGS, tid, nullptr, &repaired.raw) != 0) return false;
  const user_regs_struct registers = repaired.raw;
  const uint64_t ticks = read_ticks();
  stack_.resize(kCopiedStackSize);
  stack_.resize(read_process(tid, registers.rsp, stack_.data(), stack_.size()));
  TransferFinisher finisher;
  if (awaited.program != nullptr) {
    const agent::ArenaHeader& header = awaited.program->header();
    finisher = {header.finish_transfer, header.agent, header.agent_end};
  }
  if (hide_interrupt(awaited.pid, tid, repaired, finisher, signal != 0))
    ::ptrace(PTRACE_SETREGS, tid, nullptr, &repaired.raw);
  if (::ptrace(PTRACE_DETACH, tid, nullptr, signal) != 0) return false;
  // The processor sets the resume flag for a fault, and not for an interrupt.
  const bool was_in_kernel =
      static_cast<int64_t>(registers.orig_rax) >= 0 || (registers.eflags & kResumeFlag) != 0;
  take({awaited.pid, tid, {registers.rip, registers.rsp, registers.rbp, registers.rbx}, stack_}, ticks,
       was_in_kernel);
  return true;
}

void Interrupter::collect(const Take& take) {
  signalfd_siginfo ignored{};
  [[maybe_unused]] const ssize_t size = ::read(signals_.get(), &ignored, sizeof ignored);
  std::erase_if(awaited_, [&](const auto& entry) {
    const auto& [tid, awaited] = entry;
    if (!collect_one(tid, awaited, take)) return false;
    if (awaited.program != nullptr) mark_interrupted(*awaited.program, awaited.record, false);
    return true;
  });
}

}  // namespace sonde::patch
