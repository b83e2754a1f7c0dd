#include "engine/ptrace/seccomp.h"

#include <linux/audit.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <cstddef>

#include "port/machine.h"
#include "symbols/unwind/stack_copy.h"

namespace sonde::ptrace {
namespace {

constexpr uint16_t kLoad = BPF_ABS;  // BPF_LD | BPF_W | BPF_ABS, of which the first two are zero.
constexpr uint16_t kIfEqual = BPF_JMP | BPF_JEQ;

// The kernel caches which numbers such a filter always allows, so its length costs those calls nothing.
std::vector<sock_filter> filter_by_number(std::span<const uint32_t> numbers, uint32_t if_listed,
                                          uint32_t if_unlisted, uint32_t if_foreign) {
  std::vector<sock_filter> filter{{kLoad, 0, 0, offsetof(seccomp_data, arch)},
                                  {kIfEqual, 1, 0, AUDIT_ARCH_X86_64},
                                  {BPF_RET, 0, 0, if_foreign},
                                  {kLoad, 0, 0, offsetof(seccomp_data, nr)}};
  for (const uint32_t number : numbers)
    filter.insert(filter.end(), {{kIfEqual, 0, 1, number}, {BPF_RET, 0, 0, if_listed}});
  filter.push_back({BPF_RET, 0, 0, if_unlisted});
  return filter;
}

}  // namespace

bool is_native_call(uint32_t architecture) { return architecture == AUDIT_ARCH_X86_64; }

std::vector<sock_filter> stopping_filter(std::vector<uint32_t> numbers) {
  numbers.insert(numbers.end(), {SYS_prctl, SYS_seccomp});
  return filter_by_number(numbers, SECCOMP_RET_TRACE, SECCOMP_RET_ALLOW, SECCOMP_RET_TRACE);
}

int install_filter(std::span<sock_filter> filter) {
  const sock_fprog program{static_cast<uint16_t>(filter.size()), filter.data()};
  // Without SPEC_ALLOW, some kernels turn on slow mitigations of speculation for a filtered process.
  const auto install = [&] {
    return ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program) == 0;
  };
  return install() || (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && install()) ? 0 : errno;
}

Confinement confinement_of(uint64_t number, std::span<const uint64_t, 6> arguments) {
  const auto operation = static_cast<uint32_t>(arguments[0]);
  if (number == SYS_prctl && operation == PR_SET_SECCOMP)
    return arguments[1] == SECCOMP_MODE_STRICT ? Confinement::strict : Confinement::filter;
  if (number != SYS_seccomp || operation > SECCOMP_SET_MODE_FILTER) return Confinement::none;
  // libseccomp probes the kernel's features with arguments that must fail. Those calls confine nothing.
  if (operation == SECCOMP_SET_MODE_FILTER)
    return arguments[2] != 0 ? Confinement::filter : Confinement::none;
  return static_cast<uint32_t>(arguments[1]) == 0 && arguments[2] == 0 ? Confinement::strict
                                                                       : Confinement::none;
}

std::optional<user_regs_struct> replace_strict_mode(pid_t tid) {
  constexpr uint32_t kAllowed[] = {SYS_read, SYS_write, SYS_exit, SYS_rt_sigreturn};
  std::vector<sock_filter> filter =
      filter_by_number(kAllowed, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_THREAD, SECCOMP_RET_KILL_THREAD);
  user_regs_struct own{};
  if (::ptrace(PTRACE_GETREGS, tid, nullptr, &own) != 0) return std::nullopt;

  // A sock_fprog and its instructions go beneath the red zone, where a signal's frame would.
  const size_t filter_size = filter.size() * sizeof(sock_filter);
  const size_t size = sizeof(sock_fprog) + filter_size;
  const uint64_t place = (own.rsp - port::kRedZone - size) & -sizeof(uint64_t);
  uint64_t program[] = {filter.size(), place + sizeof(sock_fprog)};
  const iovec parts[] = {{program, sizeof program}, {filter.data(), filter_size}};
  const iovec remote{std::bit_cast<void*>(place), size};
  if (::process_vm_writev(tid, parts, std::size(parts), &remote, 1, 0) != static_cast<ssize_t>(size))
    return std::nullopt;

  user_regs_struct changed = own;
  changed.orig_rax = SYS_seccomp;
  changed.rdi = SECCOMP_SET_MODE_FILTER;
  changed.rsi = 0;
  changed.rdx = place;
  return ::ptrace(PTRACE_SETREGS, tid, nullptr, &changed) == 0 ? std::optional{own} : std::nullopt;
}

void restore_arguments(pid_t tid, user_regs_struct own) {
  user_regs_struct now{};
  if (::ptrace(PTRACE_GETREGS, tid, nullptr, &now) != 0) return;
  own.rax = now.rax;
  ::ptrace(PTRACE_SETREGS, tid, nullptr, &own);
}

}  // namespace sonde::ptrace
