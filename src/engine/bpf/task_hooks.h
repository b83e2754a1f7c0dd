// Where the handlers of system calls and of a thread's end attach, so that none is missed.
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

  // Word 1 is the call's number, or at its end its result. The registers are the caller's.
  const TaskHook& system_call(bool at_end) const { return at_end ? call_end : call_start; }

  struct CallHandler {
    ir::Program program;
    bool at_end = false;
    bool sees_exec = true;
  };
  // Loads it, with whatever it takes to read pages that the caller has yet to touch, and attaches it unless
  // `attachments` is null. A run's handlers of calls' starts must be added before those of their ends.
  Result<void> add(const CallHandler& handler, Maps& maps, Attachments* attachments,
                   std::deque<Loaded>& loaded) const;

  TaskHook call_start, call_end, thread_end;
  bool can_sleep = false;  // A rehearsal can, at the first two.
  // Within an exec, once the kernel has read its arguments and before the old program is gone.
  std::optional<TaskHook> within_exec;
};

}  // namespace sonde::bpf
