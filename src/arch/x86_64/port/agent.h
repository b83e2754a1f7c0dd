// What the agent needs from the processor and from glibc's layouts on x86-64.
#pragma once

#include <sys/ucontext.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#include "port/machine.h"
#include "port/unwind.h"

namespace sonde::agent {

// A stub enters one of the agent's routines with the program's rax saved at [rsp - kSavedRaxDepth], a 32-bit
// operand at [rsp - kOperandDepth], and rax at the code to go on with.
constexpr int kSavedRaxDepth = 24;
constexpr int kOperandDepth = 8;

// A stub calls a shortcut with rax saved likewise, the 32-bit ir::Input::site at [rsp - kSiteDepth], and rax
// at the thread's ir::ShortcutState. The shortcut returns its outcome in eax, and changes nothing else but
// the flags.
constexpr int kSiteDepth = 16;

struct Transferred {
  long result;
  bool was_cut_short;
};

// Makes a system call that sonde's sampler may cut short. sonde signals that by clearing r11, where the
// kernel leaves the flags.
inline Transferred sys_transfer(long number, const long* words) {
  register long r10 asm("r10") = words[3];
  register long r8 asm("r8") = words[4];
  register long r9 asm("r9") = words[5];
  long flags = 0;
  asm volatile("syscall; mov %%r11, %1"
               : "+a"(number), "=r"(flags)
               : "D"(words[0]), "S"(words[1]), "d"(words[2]), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "cc", "memory");
  return {number, flags == 0};
}

// Increments in one instruction, so that a signal handler cannot come between the load and the store.
inline void increment(uint64_t& counter) { asm volatile("incq %0" : "+m"(counter)); }

// The thread control block, which glibc and musl put at the top of each stack that they allocate.
inline uintptr_t thread_control_block() {
  uintptr_t block = 0;
  asm volatile("mov %%fs:0, %0" : "=r"(block));
  return block;
}

// Gives a new program a control block until its C library makes one. The block holds its own address.
inline void set_thread_control_block(const uintptr_t* block) { asm volatile("wrfsbase %0" : : "r"(block)); }

inline void point_control_block_at_itself() {
  uintptr_t block = 0;
  asm volatile("rdfsbase %0; mov %0, %%fs:0" : "=r"(block) : : "memory");
}

// The spare base register, gs, which the ABI leaves unused. A new thread inherits its creator's.
inline uintptr_t spare_base() {
  uintptr_t base = 0;
  asm volatile("rdgsbase %0" : "=r"(base));
  return base;
}
inline void set_spare_base(uintptr_t base) { asm volatile("wrgsbase %0" : : "r"(base) : "memory"); }

// The thread's id, as glibc keeps it in that block.
inline int32_t id_in_control_block() {
  int32_t id = 0;
  asm volatile("mov %%fs:0x2d0, %0" : "=r"(id));
  return id;
}

// rdsspq is a no-op unless this thread has a hardware shadow stack.
inline bool has_shadow_stack() {
  uint64_t pointer = 0;
  asm volatile("rdsspq %0" : "+r"(pointer));
  return pointer != 0;
}

// The stack pointer that longjmp will restore. glibc stores it mangled with the pointer guard.
inline uintptr_t jump_buffer_stack(const uintptr_t* buffer) {
  uintptr_t guard = 0;
  asm("mov %%fs:0x30, %0" : "=r"(guard));
  return (buffer[6] >> 17 | buffer[6] << 47) ^ guard;
}

// The same for musl, which stores it as it is.
inline uintptr_t plain_jump_buffer_stack(const uintptr_t* buffer) { return buffer[6]; }

// The stack pointer that setcontext will restore.
inline uintptr_t context_stack(const ucontext_t* context) { return context->uc_mcontext.gregs[REG_RSP]; }

// The program's registers at a function's entry or return, as hooks.S saves them for C++ code.
// Changes take effect when the hook resumes.
struct Registers {
  uint64_t ticks;   // For sonde_enter and sonde_leave: the time-stamp counter as they began, or zero.
  uintptr_t thunk;  // At an entry: if set, the thunk that is to call `resume`.
  uintptr_t arguments[6];
  uintptr_t r10;
  uintptr_t r11;
  uintptr_t flags;
  uintptr_t result;          // rax.
  uintptr_t resume;          // At an entry: the code to go on with.
  uint32_t operand;          // At an entry: the stub's operand.
  uintptr_t return_address;  // The real slot on the program's stack.

  uintptr_t slot() const { return reinterpret_cast<uintptr_t>(&return_address); }
  const uintptr_t* words() const { return reinterpret_cast<const uintptr_t*>(this); }
  // CALL_HANDLER in hooks.S pushes rbp, rbx and r12 to r15 beneath the rest.
  uintptr_t rbp() const { return words()[-1]; }
  uintptr_t rbx() const { return words()[-2]; }

  // At an entry: the state from which to unwind the function's caller.
  unwind::State caller() const { return {return_address - 1, slot() + sizeof(uintptr_t), rbp(), rbx()}; }

  // In a hook within a function, whose stub has stepped over the red zone and made a call.
  uintptr_t stack_pointer_within() const { return slot() + sizeof(uintptr_t) + port::kRedZone; }
  unwind::State state_within(uintptr_t address) const {
    return {address, stack_pointer_within(), rbp(), rbx()};
  }

  // Just before a system call instruction, the call's number. A 32-bit call has its arguments in ebx, ecx and
  // edx.
  uint32_t system_call_number() const { return static_cast<uint32_t>(result); }
  uintptr_t argument_of_system_call(size_t position) const {
    return position == 3 ? r10 : arguments[position];
  }
  uintptr_t argument_of_32_bit_call(size_t position) const {
    return static_cast<uint32_t>(position == 0 ? rbx() : arguments[4 - position]);
  }

  // For Service::for_handlers: gives the call's result if the agent has made it. The stub then finds zero in
  // rcx, and passes over the instruction.
  void answer_system_call(std::optional<long> given) {
    arguments[3] = given ? 0 : 1;
    if (given) result = static_cast<uintptr_t>(*given);
  }

  // Which of words() holds the general register of this DWARF number. None holds rsp.
  static constexpr std::optional<int> word_of(int64_t number) {
    constexpr int kWords[16] = {11, 4, 5, -2, 3, 2, -1, 0, 6, 7, 8, 9, -3, -4, -5, -6};
    if (number < 0 || number >= 16 || number == port::kStackPointer) return std::nullopt;
    return kWords[number];
  }

  // The arithmetic flags, laid out as in rflags. The hooks save them with lahf and seto.
  uintptr_t arithmetic_flags() const { return (flags >> 8 & 0xff) | (flags & 1) << 11; }
};

}  // namespace sonde::agent
