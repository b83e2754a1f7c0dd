// What the agent does when the program enters one of the library functions that it watches.
#include <fcntl.h>
#include <linux/prctl.h>
#include <linux/sched.h>
#include <ucontext.h>

#include <csignal>

#include "agent/calls/call_stack.h"
#include "agent/calls/coroutines.h"
#include "agent/calls/goroutines.h"
#include "agent/calls/hooks.h"
#include "agent/calls/unwinding.h"
#include "agent/confinement.h"
#include "agent/exec.h"
#include "agent/forks.h"
#include "agent/handlers/program_memory.h"
#include "agent/handlers/script.h"
#include "agent/objects.h"

namespace sonde::agent {
namespace {

// Runs action(thread) within an Event, if the calling thread has frames. Returns whether it has.
template <typename Action>
bool with_frames(Action action) {
  Thread* thread = process.mode != Mode::count && existing_thread() != nullptr ? recording_thread() : nullptr;
  if (thread == nullptr) return false;
  const Event event{*thread, 0};
  action(*thread);
  return true;
}

void exec(int directory, uintptr_t path, uintptr_t arguments, uintptr_t environment, uintptr_t flags) {
  exec_with_agent(directory, pointer_to<const char>(path), pointer_to<char* const>(arguments),
                  pointer_to<char* const>(environment), static_cast<int>(flags));
}

void on_prctl(const uintptr_t* arguments) {
  const auto option = static_cast<int>(arguments[0]);
  before_prctl(arguments);
  // Only root can read the stack of a process that is not dumpable, so sonde could not sample it.
  if (option == PR_SET_DUMPABLE && arguments[1] == 0 && sys(SYS_geteuid) != 0) stop_throttling();
  if (option == PR_SET_NAME) note_thread_name(arguments[1]);
}

// A new thread inherits the address of its creator's state, and tells by the control block that it is not its
// own. The state of a thread that has ended would not do, since the new one may have been given that block.
void on_new_thread() {
  if (process.is_injected) own_thread();
}

void on_clone(uint64_t flags) {
  if ((flags & CLONE_THREAD) != 0) on_new_thread();
  note_namespaces(flags & ~uint64_t{CSIGNAL});
  note_fork();
}

void on_clone3(const clone_args* arguments) {
  const uint64_t flags = arguments != nullptr && is_readable(arguments) ? arguments->flags : 0;
  if ((flags & CLONE_THREAD) != 0) on_new_thread();
  note_namespaces(flags);
  note_fork();
}

// If setns() is given no type, its descriptor may be of any namespace.
void on_setns(const uintptr_t* arguments) {
  note_namespaces(static_cast<int>(arguments[1]) != 0 ? arguments[1] : CLONE_NEWPID | CLONE_NEWUSER);
}

void on_signal_stack(const stack_t* stack) {
  Thread* thread =
      stack != nullptr && process.mode != Mode::count && is_readable(stack) ? own_thread() : nullptr;
  if (thread == nullptr) return;
  const uintptr_t start = address_of(stack->ss_sp);
  thread->signal_stack =
      (stack->ss_flags & SS_DISABLE) != 0 ? AddressRange{} : AddressRange{start, start + stack->ss_size};
}

void on_exit() {
  report_exit();
  note_process_end();
}

void on_system_call(uintptr_t number, const uintptr_t* arguments) {
  switch (static_cast<int>(number)) {
    case SYS_execve: return exec(AT_FDCWD, arguments[0], arguments[1], arguments[2], 0);
    case SYS_execveat:
      return exec(static_cast<int>(arguments[0]), arguments[1], arguments[2], arguments[3], arguments[4]);
    case port::kForkCall: return note_fork();
    case SYS_clone: return on_clone(arguments[0]);
    case SYS_clone3: return on_clone3(pointer_to<const clone_args>(arguments[0]));
    case SYS_unshare: return note_namespaces(arguments[0]);
    case SYS_setns: return on_setns(arguments);
    case SYS_prctl: return on_prctl(arguments);
    case SYS_ptrace: return refuse_interrupts();
    case SYS_exit_group: return on_exit();
    case SYS_sigaltstack: return on_signal_stack(pointer_to<const stack_t>(arguments[0]));
    case SYS_seccomp: return before_seccomp(arguments);
    default: return;
  }
}

// The Event keeps the wait for plans out of the program's time.
void on_objects_changed() {
  if (!with_frames([](Thread&) { hook_changed_objects(); })) hook_changed_objects();
}

// Frames do not follow a switch once the run has stopped, or on a thread that is not recorded. Their thunks
// could then not be hidden from an unwinder, so neither stack keeps them.
void on_unrecorded_switch(const Registers& registers, uintptr_t to) {
  if (!process.is_injected || process.mode == Mode::count) return;
  if (Thread* thread = existing_thread()) hide_thunks(*thread, registers);
  remove_parked_thunks(to);
}

// A thread that has made no hooked call may be taking over a coroutine that has.
void on_switch(const Registers& registers, uintptr_t from, uintptr_t to) {
  if (process.mode != Mode::count) own_thread();
  if (!with_frames([&](Thread& thread) { switch_stacks(thread, from, to); }))
    on_unrecorded_switch(registers, to);
}

void on_jump(const Registers& registers, uintptr_t from, uintptr_t to) {
  const auto follow = [&](Thread& thread) {
    if (!switch_if_parked(thread, from, to)) jump_to(thread, to);
  };
  if (!with_frames(follow)) on_unrecorded_switch(registers, to);
}

void on_static_system_call(const Registers& registers) {
  uintptr_t arguments[6];
  for (size_t i = 0; i < 6; ++i) arguments[i] = registers.argument_of_system_call(i);
  on_system_call(registers.system_call_number(), arguments);
}

// The loader comes here too, perhaps before threads have their storage, but only to change its mappings.
void on_call_for_handlers(Registers& registers) {
  const long number = registers.system_call_number();
  long arguments[6];
  for (size_t i = 0; i < 6; ++i) arguments[i] = static_cast<long>(registers.argument_of_system_call(i));
  const bool forks =
      number == port::kForkCall || number == port::kVforkCall || number == SYS_clone || number == SYS_clone3;
  registers.answer_system_call(forks ? before_fork_call(number, arguments)
                                     : before_memory_call(number, arguments));
}

// The calling thread, if it may have thunks that an unwinder must not see. This does not ask whether the run
// has stopped, since thunks stay in place until the keeper comes.
Thread* thread_with_thunks() {
  return process.is_injected && process.mode != Mode::count ? existing_thread() : nullptr;
}

// `looked_up` is the address that the unwinder is asking about, if it is.
void on_unwinding(Registers& registers, uintptr_t looked_up = 0) {
  Thread* thread = thread_with_thunks();
  if (thread == nullptr) return;
  restore_return_address(registers);
  hide_thunks(*thread, registers);
  show_thunk_at(*thread, looked_up);
}

// The first argument is the function that is to be called for each object.
void on_visit_objects(Registers& registers) {
  if (may_be_in_unwinder(registers.arguments[0])) return on_unwinding(registers);
  restore_return_address(registers);
}

void on_throw(Registers& registers) {
  restore_return_address(registers);
  if (Thread* thread = thread_with_thunks())
    thread->hidden_by_exception += hide_thunks(*thread, registers).count;
}

void on_forced_unwinding(Registers& registers) {
  on_throw(registers);
  if (Thread* thread = thread_with_thunks()) end_exception(*thread);
}

void on_backtrace(Registers& registers) {
  restore_return_address(registers);
  if (Thread* thread = thread_with_thunks()) begin_backtrace(*thread, registers);
}

void on_end_of_backtrace(const Registers& registers) {
  with_frames([&](Thread& thread) { end_backtrace(thread, registers.stack_pointer_within()); });
}

void on_catch(const Registers& registers) {
  with_frames([&](Thread& thread) {
    if (process.is_injected) {
      show_thunks(thread, registers);
    } else {
      close_skipped_frames(thread, registers);
    }
    if (process.runs_script()) abandon_handlers(thread, registers.slot());
  });
}

void on_find_unwind_entry(Registers& registers) {
  on_unwinding(registers, registers.arguments[0]);
  const uintptr_t entry =
      find_unwind_entry(registers.arguments[0], *pointer_to<UnwindBases>(registers.arguments[1]));
  if (entry == 0) return;
  registers.result = entry;
  registers.resume = address_of(sonde_return);
}

void on_find_object(Registers& registers) {
  on_unwinding(registers, registers.arguments[0]);
  if (!find_stubs(registers.arguments[0], *pointer_to<FoundObject>(registers.arguments[1]))) return;
  registers.result = 0;
  registers.resume = address_of(sonde_return);
}

}  // namespace

void sonde_on_service(Registers& registers) {
  const uintptr_t* arguments = registers.arguments;
  const uintptr_t caller_stack = registers.slot() + sizeof(uintptr_t);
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
      return on_clone(arguments[2]);
    case Service::unshare: return note_namespaces(arguments[0]);
    case Service::setns: return on_setns(arguments);
    case Service::process_exit: return on_exit();
    case Service::thread_exit: with_frames(leave_skipped); return note_thread_exit();
    case Service::catch_exception: return on_catch(registers);
    case Service::unwinding: return on_throw(registers);
    case Service::forced_unwinding: return on_forced_unwinding(registers);
    case Service::find_unwind_entry: return on_find_unwind_entry(registers);
    case Service::visit_objects: return on_visit_objects(registers);
    case Service::backtrace: return on_backtrace(registers);
    case Service::backtrace_ends: return on_end_of_backtrace(registers);
    case Service::new_thread: return on_new_thread();
    case Service::plain_long_jump:
      return on_jump(registers, caller_stack, plain_jump_buffer_stack(pointer_to<uintptr_t>(arguments[0])));
    case Service::long_jump:
      return on_jump(registers, caller_stack, jump_buffer_stack(pointer_to<uintptr_t>(arguments[0])));
    case Service::swap_context:
      return on_switch(registers, caller_stack, context_stack(pointer_to<ucontext_t>(arguments[1])));
    case Service::set_context:
      return on_jump(registers, caller_stack, context_stack(pointer_to<ucontext_t>(arguments[0])));
    case Service::after_stack_switch:
      return on_switch(registers, left_stack(), registers.stack_pointer_within());
    case Service::after_stack_load: return on_jump(registers, left_stack(), registers.stack_pointer_within());
    case Service::before_system_call:
      if (registers.system_call_number() == SYS_prctl) return before_prctl(arguments);
      return before_seccomp(arguments);
    case Service::before_static_system_call: return on_static_system_call(registers);
    case Service::for_handlers: return on_call_for_handlers(registers);
    case Service::go_resumes: return resume_goroutine(*pointer_to<uintptr_t>(arguments[0]));
    case Service::before_32_bit_system_call: return before_32_bit_system_call(registers);
    case Service::signal_stack: return on_signal_stack(pointer_to<const stack_t>(arguments[0]));
  }
}

void sonde_on_go_service(Registers& registers) {
  adopt_go_thread();
  sonde_on_service(registers);
}

}  // namespace sonde::agent
