// The gate decides in the kernel whether a probe hit belongs to the run.
//
// A probe in the kernel fires for every task, and from the moment that it is attached. So a handler begins
// with the gate's check. One word *arms* the run, so that all probes start and stop together. If the scope is
// a command or given tasks, a bitmap of ids says who its *members* are, and a handler on fork adds children
// before they run. A system-wide scope checks the CPU, cgroup and name instead, and leaves sonde out.
#pragma once

#include "engine/bpf/attach.h"
#include "ir/builder.h"
#include "kernel/running_kernel.h"
#include "target/scope.h"

namespace sonde::bpf {

// A process of the scope has made another, has run a new program from a thread other than its first, or goes
// on without its first thread.
struct ProcessEvent {
  enum class Kind : int64_t { fork, exec_by_other_thread, first_thread_ended };

  Kind kind;
  pid_t pid;
  pid_t parent;  // Only a fork has one.
};

class Gate {
 public:
  // Children that members fork are followed from this call on.
  static Result<std::unique_ptr<Gate>> create(const Scope& scope, RunningKernel& kernel, Maps& maps,
                                              Attachments& attachments);

  void admit(pid_t process);
  // Makes a process a member at its next exec, so that what sonde does in a new child is not traced.
  void admit_at_exec(pid_t process);
  void set_armed(bool armed);
  // Whether any process that the scope has taken in is still running.
  bool has_running_members() const;

  // Starts sending ProcessEvents to the event ring of `maps`, for take_events().
  void want_events();
  // Attaches the extra handler that first_thread_ended events need.
  Result<void> watch_first_threads(RunningKernel& kernel, Attachments& attachments);
  std::vector<ProcessEvent> take_events();
  uint64_t lost_events() const;
  // Counts the forks and execs for which the kernel skipped the gate's handlers.
  uint64_t misses() const;

  // Ends the handler unless the hit belongs to the run, and returns the task's ids. If `is_exec` is nonzero,
  // a hit in the process that admit_at_exec() named belongs too.
  ir::Int write_check(ir::Builder& builder, ir::Int is_exec = 0) const;
  // write_check_of() checks a task other than the running one. It is valid only if can_check_others().
  bool can_check_others() const;
  ir::Int write_check_of(ir::Builder& builder, ir::Int task) const;
  // Returns pid << 32 | tid in sonde's PID namespace, or zero for a task outside it.
  ir::Int write_ids(ir::Builder& builder) const;
  // For a scope with members: the first returns 1 for a member, and the second admit_at_exec()'s process.
  ir::Int write_is_member(ir::Builder& builder, ir::Int ids) const;
  ir::Int write_awaited_process(ir::Builder& builder) const;
  // The nesting depth of sonde's PID namespace.
  int64_t level() const { return level_; }
  // Returns nonzero during a 32-bit system call, whose numbers mean something else.
  ir::Int write_is_foreign_call(ir::Builder& builder) const;

 private:
  // Offsets of fields in the kernel's structures, from BTF.
  struct Offsets {
    int64_t tid, pid, leader, name, thread_pid, status, level, numbers, number_size, number_namespace;
  };

  Gate(const Scope& scope, Maps& maps) : scope_(scope), maps_(maps) {}
  Result<void> read_kernel_layout(RunningKernel& kernel);
  Result<void> follow_tasks(Attachments& attachments);
  ir::Int write_id_of(ir::Builder& builder, ir::Int task) const;
  ir::Int write_ids_of(ir::Builder& builder, ir::Int task) const;
  void write_system_wide_check(ir::Builder& builder) const;
  void write_membership(ir::Builder& builder, int64_t first_word, ir::Int id, ir::Int is_member) const;
  void write_event(ir::Builder& builder, ir::Int kind, ir::Int pid, ir::Int parent) const;
  void set_bit(int64_t first_word, pid_t id);

  Scope scope_;
  Maps& maps_;
  ir::Table control_;
  ir::Table members_;  // A bit for each process, and then one for each thread.
  Offsets offsets_{};
  int64_t level_ = 0;
  int64_t namespace_ = 0;  // The kernel's address of sonde's PID namespace.
  std::vector<Loaded> handlers_;
};

}  // namespace sonde::bpf
