// Decides in the kernel whether a hit belongs to the run: it must be armed, and the task in its scope.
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
  // From here on the scope follows forks.
  static Result<std::unique_ptr<Gate>> create(const Scope& scope, RunningKernel& kernel, Maps& maps,
                                              Attachments& attachments);

  void admit(pid_t process);
  // So that nothing which sonde does in a new child is seen.
  void admit_at_exec(pid_t process);
  void set_armed(bool armed);
  // Whether any process that the scope has taken in is still running.
  bool has_running_members() const;

  // ProcessEvents go to the events of `maps`, from when they are wanted.
  void want_events();
  // The ends of first threads are among them only after this, since that takes a handler of its own.
  Result<void> watch_first_threads(RunningKernel& kernel, Attachments& attachments);
  std::vector<ProcessEvent> take_events();
  uint64_t lost_events() const;
  // Forks and execs for which the kernel skipped its handler.
  uint64_t misses() const;

  // Goes to the handler's end unless the hit belongs, and yields the ids. A hit that `is_exec` belongs to a
  // process that is to be admitted at its exec.
  ir::Int write_check(ir::Builder& builder, ir::Int is_exec = 0) const;
  // The same for a task that need not be running. Only some scopes can tell.
  bool can_check_others() const;
  ir::Int write_check_of(ir::Builder& builder, ir::Int task) const;
  // As Input::ids, in sonde's PID namespace; zero for a task outside it.
  ir::Int write_ids(ir::Builder& builder) const;
  // For a scope that follows tasks: 1 for one of them; and the process that is to be admitted at its exec.
  ir::Int write_is_member(ir::Builder& builder, ir::Int ids) const;
  ir::Int write_awaited_process(ir::Builder& builder) const;
  // How deep sonde's PID namespace lies.
  int64_t level() const { return level_; }
  // Not zero during a 32-bit system call, whose numbers mean something else.
  ir::Int write_is_foreign_call(ir::Builder& builder) const;

 private:
  // In the kernel's structures.
  struct Offsets {
    int64_t tid, pid, leader, name, thread_pid, status, level, numbers, number_size, number_namespace;
  };

  Gate(const Scope& scope, Maps& maps) : scope_(scope), maps_(maps) {}
  Result<void> learn_kernel(RunningKernel& kernel);
  Result<void> follow_tasks(Attachments& attachments);
  ir::Int write_id_of(ir::Builder& builder, ir::Int task) const;
  ir::Int write_ids_of(ir::Builder& builder, ir::Int task) const;
  void write_surroundings_check(ir::Builder& builder) const;
  void write_membership(ir::Builder& builder, int64_t first_word, ir::Int id, ir::Int is_member) const;
  void write_event(ir::Builder& builder, ir::Int kind, ir::Int pid, ir::Int parent) const;
  void set_bit(int64_t first_word, pid_t id);

  Scope scope_;
  Maps& maps_;
  ir::Table control_;
  ir::Table members_;  // A bit for each process, and then one for each thread.
  Offsets offsets_{};
  int64_t level_ = 0;  // Of sonde's PID namespace, and its address.
  int64_t namespace_ = 0;
  std::vector<Loaded> handlers_;
};

}  // namespace sonde::bpf
