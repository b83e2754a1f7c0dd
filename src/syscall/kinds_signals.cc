// Signals, their sets and handlers, and what comes with one.
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <bit>
#include <csignal>

#include "syscall/codes.h"
#include "syscall/decoder.h"

namespace sonde::decode {
namespace {

// The kernel's struct sigaction, which differs from the C library's.
struct Action {
  uint64_t handler, flags, restorer, mask;
};
constexpr uint64_t kHasRestorer = 0x04000000;
constexpr size_t kInfoSize = 48;

void put_signal(Printer& out, uint64_t word) {
  const std::string_view name = signal_name(static_cast<int32_t>(word));
  if (name.empty()) return out.values.put_digits(static_cast<int32_t>(word));
  out.put(name);
}

void put_set(Printer& out, uint64_t set) {
  const bool is_most = std::popcount(set) >= kMostSignals * 2 / 3;
  if (is_most) out.put("~");
  if (is_most) set = ~set;
  out.list(
      static_cast<size_t>(std::popcount(set)), false,
      [&](size_t) {
        out.put(signal_name(std::countr_zero(set) + 1).substr(3));
        set &= set - 1;
      },
      " ");
}

void put_action(Printer& out, const Action& action) {
  static const Names kFlags{{kHasRestorer, "SA_RESTORER"},
                            NAMED(SA_ONSTACK),
                            NAMED(SA_RESTART),
                            NAMED(SA_INTERRUPT),
                            NAMED(SA_NODEFER),
                            NAMED(SA_RESETHAND),
                            NAMED(SA_SIGINFO),
                            NAMED(SA_NOCLDSTOP),
                            NAMED(SA_NOCLDWAIT)};
  out.put("{sa_handler=");
  if (action.handler <= 1)
    out.put(action.handler == 0 ? "SIG_DFL" : "SIG_IGN");
  else
    out.values.put_hex(action.handler);
  out.put(", sa_mask=");
  put_set(out, action.mask);
  out.put(", sa_flags=");
  put_flags(out, kFlags, action.flags);
  if ((action.flags & kHasRestorer) != 0) {
    out.put(", sa_restorer=");
    out.values.address(action.restorer);
  }
  out.put("}");
}

const Names& codes_of(const siginfo_t& info) {
  static const Names kAny{NAMED(SI_USER),  NAMED(SI_KERNEL),  NAMED(SI_QUEUE), NAMED(SI_TIMER),
                          NAMED(SI_MESGQ), NAMED(SI_ASYNCIO), NAMED(SI_SIGIO), NAMED(SI_TKILL)};
  static const std::map<int, Names> kOwn{
      {SIGCHLD,
       {NAMED(CLD_EXITED), NAMED(CLD_KILLED), NAMED(CLD_DUMPED), NAMED(CLD_TRAPPED), NAMED(CLD_STOPPED),
        NAMED(CLD_CONTINUED)}},
      {SIGSEGV, {NAMED(SEGV_MAPERR), NAMED(SEGV_ACCERR), NAMED(SEGV_BNDERR), NAMED(SEGV_PKUERR)}},
      {SIGBUS,
       {NAMED(BUS_ADRALN), NAMED(BUS_ADRERR), NAMED(BUS_OBJERR), NAMED(BUS_MCEERR_AR), NAMED(BUS_MCEERR_AO)}},
      {SIGILL,
       {NAMED(ILL_ILLOPC), NAMED(ILL_ILLOPN), NAMED(ILL_ILLADR), NAMED(ILL_ILLTRP), NAMED(ILL_PRVOPC),
        NAMED(ILL_PRVREG)}},
      {SIGFPE,
       {NAMED(FPE_INTDIV), NAMED(FPE_INTOVF), NAMED(FPE_FLTDIV), NAMED(FPE_FLTOVF), NAMED(FPE_FLTUND),
        NAMED(FPE_FLTRES), NAMED(FPE_FLTINV)}},
      {SIGTRAP, {NAMED(TRAP_BRKPT), NAMED(TRAP_TRACE), NAMED(TRAP_BRANCH), NAMED(TRAP_HWBKPT)}},
      {SIGIO,
       {NAMED(POLL_IN), NAMED(POLL_OUT), NAMED(POLL_MSG), NAMED(POLL_ERR), NAMED(POLL_PRI), NAMED(POLL_HUP)}},
      {SIGSYS, {{1, "SYS_SECCOMP"}, {2, "SYS_USER_DISPATCH"}}}};
  const auto own = kOwn.find(info.si_signo);
  return own != kOwn.end() && info.si_code > 0 && info.si_code != SI_KERNEL ? own->second : kAny;
}

void put_info(Printer& out, const siginfo_t& info) {
  if (info.si_signo == 0) return out.put("{}");
  const auto put_address = [&](std::string_view label, const void* address) {
    out.put(label);
    out.values.address(reinterpret_cast<uint64_t>(address));
  };
  out.put("{si_signo=");
  put_signal(out, static_cast<uint64_t>(info.si_signo));
  out.put(", si_code=");
  put_choice(out, codes_of(info), static_cast<uint32_t>(info.si_code));
  if (info.si_errno != 0) {
    out.put(", si_errno=");
    Kinds::all().get("error").print(out, static_cast<uint32_t>(info.si_errno));
  }
  const int number = info.si_signo;
  if (info.si_code == SI_TIMER) {
    out.print(", si_timerid={}, si_overrun={}", info.si_timerid, info.si_overrun);
  } else if (info.si_code <= 0 || number == SIGCHLD) {
    out.print(", si_pid={}, si_uid={}", info.si_pid, info.si_uid);
  }
  if (info.si_code == SI_TIMER || (info.si_code < 0 && info.si_code != SI_TKILL && info.si_ptr != nullptr)) {
    out.print(", si_int={}", info.si_int);
    put_address(", si_ptr=", info.si_ptr);
  } else if (info.si_code > 0 && number == SIGCHLD) {
    out.put(", si_status=");
    if (info.si_code == CLD_EXITED)
      out.values.put_digits(info.si_status);
    else
      put_signal(out, static_cast<uint64_t>(info.si_status));
    out.print(", si_utime={}, si_stime={}", info.si_utime, info.si_stime);
  } else if (info.si_code > 0 && (number == SIGSEGV || number == SIGBUS || number == SIGILL ||
                                  number == SIGFPE || number == SIGTRAP)) {
    put_address(", si_addr=", info.si_addr);
  } else if (info.si_code > 0 && number == SIGSYS) {
    put_address(", si_call_addr=", info.si_call_addr);
    out.print(", si_syscall=__NR_{}", prototype_of(static_cast<uint32_t>(info.si_syscall)).name);
  }
  out.put("}");
}

void put_status(Printer& out, int status) {
  if (WIFEXITED(status)) return out.print("[{{WIFEXITED(s) && WEXITSTATUS(s) == {}}}]", WEXITSTATUS(status));
  if (WIFCONTINUED(status)) return out.put("[{WIFCONTINUED(s)}]");
  out.put(WIFSTOPPED(status) ? "[{WIFSTOPPED(s) && WSTOPSIG(s) == " : "[{WIFSIGNALED(s) && WTERMSIG(s) == ");
  put_signal(out, static_cast<uint64_t>(WIFSTOPPED(status) ? WSTOPSIG(status) : WTERMSIG(status)));
  out.put(!WIFSTOPPED(status) && WCOREDUMP(status) ? " && WCOREDUMP(s)}]" : "}]");
}

}  // namespace

void print_signal_info(std::string_view info, Values& values) {
  const Call no_call;
  const PrintOptions options;
  Printer out{values, no_call, options};
  put_info(out, Chunk{0, info}.as<siginfo_t>());
}

void add_signal_kinds(Kinds& kinds) {
  kinds.add("sig", {put_signal, {}, 4});
  kinds.add("sigset", pointer_to<uint64_t>(put_set));
  kinds.add("sigaction", pointer_to<Action>(put_action));
  kinds.add("sigmask_how", choice({NAMED(SIG_BLOCK), NAMED(SIG_UNBLOCK), NAMED(SIG_SETMASK)}));
  kinds.add("siginfo", {[](Printer& out, uint64_t address) {
                          const std::optional<std::string_view> bytes = out.memory(address, kInfoSize);
                          if (!bytes) return out.values.address(address);
                          put_info(out, Chunk{0, bytes}.as<siginfo_t>());
                        },
                        {{Fetch::bytes, kInfoSize}}});
  kinds.add("saved_mask", {[](Printer& out, uint64_t) {
                             const std::optional<int64_t> set =
                                 out.call.at_start.find_word(chunk::kSignalInfo);
                             if (!set) return out.put("{mask=?}");
                             out.put("{mask=");
                             put_set(out, static_cast<uint64_t>(*set));
                             out.put("}");
                           },
                           {{Fetch::saved_mask}}});
  kinds.add("signal_taken", {[](Printer& out, uint64_t number) {
              out.print("{} ({})", number, signal_name(static_cast<int64_t>(number)));
            }});
  kinds.add("stack_flags", flags({NAMED(SS_ONSTACK), NAMED(SS_DISABLE)}));
  kinds.add("signal_stack", kinds.structure(sizeof(stack_t), {MEMBER(stack_t, ss_sp, "address"),
                                                              MEMBER(stack_t, ss_flags, "stack_flags"),
                                                              MEMBER(stack_t, ss_size, "size")}));
  kinds.add("signalfd_flags", flags({NAMED(SFD_CLOEXEC), NAMED(SFD_NONBLOCK)}));

  // With WNOHANG and no child to report, nothing is written.
  const Kind status = pointer_to<int>(put_status);
  kinds.add("wait_status", {[status](Printer& out, uint64_t address) {
                              if (out.call.result == 0) return out.values.address(address);
                              status.print(out, address);
                            },
                            status.fetches});
  kinds.add("wait_flags", flags({NAMED(WNOHANG), NAMED(WEXITED), NAMED(WSTOPPED), NAMED(WCONTINUED),
                                 NAMED(WNOWAIT), NAMED(__WCLONE), NAMED(__WALL), NAMED(__WNOTHREAD)}));
  kinds.add("id_type", choice({NAMED(P_ALL), NAMED(P_PID), NAMED(P_PGID), NAMED(P_PIDFD)}));
}

}  // namespace sonde::decode
