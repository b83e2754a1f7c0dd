// What the agent does when the program enters one of the library functions that it watches.
#include <fcntl.h>
#include <linux/prctl.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <ucontext.h>

#include <csignal>

#include "agent/call_stack.h"
#include "agent/coroutines.h"
#include "agent/exec.h"
#include "agent/hooks.h"
#include "agent/objects.h"

namespace sonde::agent {
namespace {

// Runs action(thread) as an event of a thread that has frames.
template <typename Action>
void with_frames(Action action) {
  Thread* thread = process.mode != Mode::count && existing_thread() != nullptr ? recording_thread() : nullptr;
  if (thread == nullptr) return;
  const Event event{*thread, 0};
  action(*thread);
}

uintptr_t context_stack(uintptr_t context) {
  return pointer_to<const ucontext_t>(context)->uc_mcontext.gregs[REG_RSP];
}

void exec(int directory, uintptr_t path, uintptr_t arguments, uintptr_t environment, uintptr_t flags) {
  exec_with_agent(directory, pointer_to<const char>(path), pointer_to<char* const>(arguments),
                  pointer_to<char* const>(environment), static_cast<int>(flags));
}

// The hooks' rdtsc would fault from here on, so this process stops recording.
void deny_clock() {
  if (!reads_clock(process.mode) || sonde_clock_allowed == 0) return;
  note_process_end();
  count_loss(AgentLoss::clock_denied);
  sonde_clock_allowed = 0;
}

void enter_sandbox(bool strict) {
  // The thread's state needs system calls to make.
  recording_thread();
  if (strict) deny_clock();
  refuse_interrupts();
  process.sandboxed = true;
}

void on_prctl(const uintptr_t* arguments) {
  const auto option = static_cast<int>(arguments[0]);
  if (option == PR_SET_SECCOMP) enter_sandbox(arguments[1] == SECCOMP_MODE_STRICT);
  if (option == PR_SET_TSC && arguments[1] == PR_TSC_SIGSEGV) deny_clock();
  // Only root can read the stack of such a process.
  if (option == PR_SET_DUMPABLE && arguments[1] == 0 && !process.sandboxed && sys(SYS_geteuid) != 0)
    stop_throttling();
  if (option == PR_SET_NAME) note_thread_name(arguments[1]);
}

void on_system_call(uintptr_t number, const uintptr_t* arguments) {
  switch (static_cast<int>(number)) {
    case SYS_execve: return exec(AT_FDCWD, arguments[0], arguments[1], arguments[2], 0);
    case SYS_execveat:
      return exec(static_cast<int>(arguments[0]), arguments[1], arguments[2], arguments[3], arguments[4]);
    case SYS_fork:
    case SYS_clone:
    case SYS_clone3: return note_fork();
    case SYS_prctl: return on_prctl(arguments);
    case SYS_ptrace: return refuse_interrupts();
    case SYS_exit_group: return note_process_end();
    case SYS_seccomp:
      // libseccomp tries both operations with arguments that must fail, to learn what the kernel has.
      if (arguments[0] == SECCOMP_SET_MODE_STRICT && arguments[1] == 0) enter_sandbox(true);
      if (arguments[0] == SECCOMP_SET_MODE_FILTER && arguments[2] != 0) enter_sandbox(false);
      return;
    default: return;
  }
}

void on_signal_stack(const stack_t* stack) {
  Thread* thread =
      stack != nullptr && process.mode != Mode::count && is_readable(stack) ? own_thread() : nullptr;
  if (thread == nullptr) return;
  const uintptr_t start = address_of(stack->ss_sp);
  thread->signal_stack =
      (stack->ss_flags & SS_DISABLE) != 0 ? AddressRange{} : AddressRange{start, start + stack->ss_size};
}

// Waiting for a plan is no part of the program's time.
void on_objects_changed() {
  bool done = false;
  with_frames([&](Thread&) {
    hook_changed_objects();
    done = true;
  });
  if (!done) hook_changed_objects();
}

void on_find_object(Registers& registers) {
  if (!find_stubs(registers.arguments[0], *pointer_to<FoundObject>(registers.arguments[1]))) return;
  registers.rax = 0;
  registers.resume = address_of(sonde_return);
}

}  // namespace

void sonde_on_service(Registers& registers) {
  const uintptr_t* arguments = registers.arguments;
  const auto leave_skipped = [&](Thread& thread) { close_skipped_frames(thread, registers); };
  switch (static_cast<Service>(registers.operand)) {
    case Service::none: return;
    case Service::objects_changed: return on_objects_changed();
    case Service::find_object: return on_find_object(registers);
    case Service::true_caller: return restore_return_address(registers);
    case Service::execve: return on_system_call(SYS_execve, arguments);
    case Service::execveat: return on_system_call(SYS_execveat, arguments);
    case Service::fexecve:
      return exec(static_cast<int>(arguments[0]), address_of(""), arguments[1], arguments[2], AT_EMPTY_PATH);
    case Service::raw_syscall: return on_system_call(arguments[0], arguments + 1);
    case Service::prctl: return on_prctl(arguments);
    case Service::ptrace: return refuse_interrupts();
    case Service::fork: return note_fork();
    case Service::clone:
      if ((arguments[2] & (CLONE_VM | CLONE_VFORK | CLONE_SETTLS)) == CLONE_VM)
        count_loss(AgentLoss::shared_tls);
      return note_fork();
    case Service::process_exit: return note_process_end();
    case Service::thread_exit: with_frames(leave_skipped); return note_thread_exit();
    case Service::catch_exception: return with_frames(leave_skipped);
    case Service::long_jump:
      return with_frames(
          [&](Thread& thread) { jump_to(thread, jump_buffer_stack(pointer_to<uintptr_t>(arguments[0]))); });
    case Service::swap_context:
      return with_frames([&](Thread& thread) {
        park_frames(thread, registers.slot() + sizeof(uintptr_t));
        resume_frames(thread, context_stack(arguments[1]));
      });
    case Service::set_context:
      return with_frames([&](Thread& thread) {
        if (!resume_frames(thread, context_stack(arguments[0]))) jump_to(thread, context_stack(arguments[0]));
      });
    case Service::signal_stack: return on_signal_stack(pointer_to<const stack_t>(arguments[0]));
  }
}

}  // namespace sonde::agent
