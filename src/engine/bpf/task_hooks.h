// Chooses where the handlers of system calls and of a thread's end attach, so that no hit is missed.
#pragma once

#include <deque>

#include "engine/bpf/attach.h"
#include "kernel/running_kernel.h"

namespace sonde::bpf {

struct TaskHook {
  Hook hook;
  TypedFunction tracepoint;
  uint64_t event = 0;
  const char* raw_name = nullptr;

  static TaskHook raw(const char* name) { return {Hook::raw_tracepoint, {}, 0, name}; }
  Result<void> attach(const Loaded& handler, Attachments& attachments) const;
};

struct TaskHooks {
  static Result<TaskHooks> choose(RunningKernel& kernel);

  // At these hooks Input::word 1 is the call's number, or at the end its result. The registers are the
  // caller's.
  const TaskHook& system_call(bool at_end) const { return at_end ? call_end : call_start; }

  struct CallHandler {
    ir::Program program;
    bool at_end = false;
    bool sees_exec = true;
  };
  // Loads a handler, with what it needs to read pages that the caller has yet to touch, and attaches it
  // unless `attachments` is null. All of a run's handlers for calls' starts must be added before those for
  // their ends.
  Result<void> add(const CallHandler& handler, Maps& maps, Attachments* attachments,
                   std::deque<Loaded>& loaded) const;

  TaskHook call_start, call_end, thread_end;
  bool can_sleep = false;  // A prefault program can run at call_start and call_end.
  // A hook within an exec, after the kernel has read the arguments and before the old program is gone.
  std::optional<TaskHook> within_exec;
};

}  // namespace sonde::bpf
