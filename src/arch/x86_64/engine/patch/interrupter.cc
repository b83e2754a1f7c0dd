#include "engine/patch/sampling/interrupter.h"

#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>

#include "base/fd.h"
#include "base/process_memory.h"
#include "base/text.h"
#include "engine/patch/sampling/stack_memory.h"
#include "engine/patch/ticks.h"
#include "target/process.h"

namespace sonde::patch {
namespace {

constexpr uint64_t kResumeFlag = 1 << 16;
constexpr int64_t kRestartUnlessHandled = -514;  // The kernel's ERESTARTNOHAND.

// A system call that has just returned a count of bytes.
class EndedTransfer {
 public:
  EndedTransfer(pid_t pid, pid_t tid, const user_regs_struct& registers)
      : pid_(pid), tid_(tid), call_(registers) {}

  // Whether the call would have moved all of its bytes, but for an interrupt. For a vectored call, the agent
  // checks whether the count is really short.
  bool may_be_cut_short() const {
    const bool is_short = call_.rax < call_.rdx;
    switch (call_.orig_rax) {
      case SYS_getrandom: return call_.rax < call_.rsi;
      case SYS_read:
      case SYS_pread64: return is_short && is_memory_device();
      case SYS_readv:
      case SYS_preadv:
      case SYS_preadv2: return is_memory_device();
      case SYS_write: return is_short && blocks(0);
      case SYS_writev: return blocks(0);
      case SYS_pwritev2: return (call_.r9 & RWF_NOWAIT) == 0 && blocks(0);
      case SYS_sendto: return is_short && blocks(call_.r10);
      case SYS_sendmsg: return blocks(call_.rdx);
      case SYS_recvfrom: return is_short && waits_for_all(call_.r10);
      case SYS_recvmsg: return waits_for_all(call_.rdx);
      case SYS_sendfile: return call_.rax < call_.r10 && !is_nonblocking();
      case SYS_copy_file_range: return call_.rax < call_.r8;
      default: return false;
    }
  }

  // Whether a handled signal is pending. The program must then see the short count, as it would have anyway.
  bool is_ended_by_signal() const {
    const std::string status = text_of("status");
    const auto signals = [&](std::string_view label) { return number_in(status, label, 16); };
    return ((signals("SigPnd:") | signals("ShdPnd:")) & ~signals("SigBlk:") & signals("SigCgt:")) != 0;
  }

 private:
  std::string in_folder(std::string_view name) const {
    return fmt::format("{}/task/{}/{}", proc_folder(pid_), task_of(pid_, tid_).in_proc, name);
  }

  std::string text_of(std::string_view name) const { return read_setting(in_folder(name)).value_or(""); }

  static uint64_t number_in(std::string_view text, std::string_view label, int base) {
    const std::vector<std::string> values = values_in(text, label);
    return values.empty() ? 0 : parse_number(values.front(), base).value_or(0);
  }

  struct stat file() const {
    struct stat status {};
    ::stat(in_folder(fmt::format("fd/{}", static_cast<int>(call_.rdi))).c_str(), &status);
    return status;
  }

  // Such as /dev/zero and /dev/urandom.
  bool is_memory_device() const {
    const struct stat status = file();
    return S_ISCHR(status.st_mode) && major(status.st_rdev) == 1;
  }

  bool is_nonblocking() const {
    const std::string info = text_of(fmt::format("fdinfo/{}", static_cast<int>(call_.rdi)));
    return (number_in(info, "flags:", 8) & O_NONBLOCK) != 0;
  }

  bool blocks(uint64_t flags) const {
    return (flags & MSG_DONTWAIT) == 0 && !S_ISREG(file().st_mode) && !is_nonblocking();
  }
  bool waits_for_all(uint64_t flags) const {
    return (flags & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL && blocks(flags);
  }

  pid_t pid_;
  pid_t tid_;
  const user_regs_struct& call_;
};

// Hides the interrupt from a system call that it may have ended early.
void repair_call(const SampledProgram& program, pid_t pid, pid_t tid, user_regs_struct registers,
                 bool has_signal) {
  const auto result = static_cast<int64_t>(registers.rax);
  if (static_cast<int64_t>(registers.orig_rax) < 0) return;
  const EndedTransfer transfer{pid, tid, registers};
  // close() must not be restarted, because it has released its descriptor whatever it returns.
  if (result == -EINTR && registers.orig_rax != SYS_close) {
    registers.rax = kRestartUnlessHandled;
  } else if (result <= 0 || has_signal || !transfer.may_be_cut_short() || transfer.is_ended_by_signal()) {
    return;
  } else if (program.is_in_agent(registers.rip)) {
    registers.r11 = 0;  // The agent is already finishing a transfer; see sys_transfer().
  } else {
    // Send the thread to agent/transfers.cc. Clearing orig_rax keeps a second stop from doing so again.
    registers.r11 = std::exchange(registers.orig_rax, ~uint64_t{0});
    registers.rcx = std::exchange(registers.rip, program.header().finish_transfer);
  }
  ::ptrace(PTRACE_SETREGS, tid, nullptr, &registers);
}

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

bool Interrupter::interrupt(SampledProgram& program, uint32_t record, pid_t pid, pid_t tid) {
  // A thread leaves its record before it runs another program, and then waits for this mark to be cleared.
  mark_interrupted(program, record, true);
  const bool is_wanted =
      program.record(record).state != agent::RecordState::free && program.record(record).tid == tid;
  const bool is_allowed = program.header().refuses_interrupts == 0;
  if (is_wanted && is_allowed && ::ptrace(PTRACE_SEIZE, tid, nullptr, nullptr) == 0) {
    ::ptrace(PTRACE_INTERRUPT, tid, nullptr, nullptr);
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
  user_regs_struct registers{};
  if (::ptrace(PTRACE_GETREGS, tid, nullptr, &registers) != 0) return false;
  const uint64_t ticks = read_ticks();
  stack_.resize(kCopiedStackSize);
  stack_.resize(read_process(tid, registers.rsp, stack_.data(), stack_.size()));
  if (awaited.program != nullptr) repair_call(*awaited.program, awaited.pid, tid, registers, signal != 0);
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
