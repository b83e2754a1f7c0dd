// The registers of a thread that ptrace has stopped. Unlike the other headers here, it is not for the agent.
#pragma once

#include <sys/user.h>

#include <array>
#include <cerrno>
#include <cstdint>

#include "port/machine.h"

namespace sonde::port {

// The bit of AT_HWCAP2 which says that a program may set its spare base register itself.
constexpr uint64_t kHasSpareBase = 2;

// Laid out as ptrace's NT_PRSTATUS.
struct ThreadRegisters {
  user_regs_struct raw{};

  uint64_t pc() const { return raw.rip; }
  uint64_t sp() const { return raw.rsp; }
  uint64_t control_block() const { return raw.fs_base; }
  uint64_t spare_base() const { return raw.gs_base; }
  void set_pc(uint64_t pc) {
    if (is_in_system_call()) raw.rcx = pc;
    raw.rip = pc;
  }
  void set_sp(uint64_t sp) { raw.rsp = sp; }
  void set_spare_base(uint64_t base) { raw.gs_base = base; }

  // Whether the thread is just past a system call instruction. The kernel may yet step back to repeat it.
  // The call's number stays in orig_rax after the kernel has done so, or has entered a signal handler. But
  // only until then does rcx, where the instruction left its return address, equal the program counter.
  bool is_in_system_call() const { return static_cast<int64_t>(raw.orig_rax) >= 0 && raw.rcx == raw.rip; }
  int64_t result() const { return static_cast<int64_t>(raw.rax); }
  // Whether the stop has interrupted a wait. The kernel's own codes for a restart are 512 to 516.
  bool was_waiting() const {
    return is_in_system_call() && (result() == -EINTR || (result() <= -512 && result() >= -516));
  }

  void aim_at_code(uint64_t entry, uint64_t stack) {
    constexpr uint64_t kPlainFlags = 0x202;
    raw.rip = entry;
    raw.rsp = stack;
    raw.eflags = kPlainFlags;
    raw.orig_rax = ~0ULL;
  }

  void aim_at_system_call(uint64_t instruction, long number, const std::array<long, 6>& arguments) {
    aim_at_code(instruction, raw.rsp);
    raw.rax = number;
    raw.r15 = raw.rsp ^ kAgentMark;
    const std::array places = {&raw.rdi, &raw.rsi, &raw.rdx, &raw.r10, &raw.r8, &raw.r9};
    for (size_t i = 0; i < places.size(); ++i) *places[i] = arguments[i];
  }
};

}  // namespace sonde::port
