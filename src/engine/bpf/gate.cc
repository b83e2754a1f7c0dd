#include "engine/bpf/gate.h"

#include <unistd.h>

#include <algorithm>
#include <bit>

#include "ir/library.h"
#include "kernel/cpus.h"
#include "symbols/types/kernel_layout.h"
#include "target/cgroup.h"
#include "target/process.h"

namespace sonde::bpf {
namespace {

using ir::Condition;
using ir::Input;
using ir::Int;

enum Control : int64_t {
  kArmed,
  kAwaitingExec,
  kWantsEvents,
  kLostEvents,
  kOwnLevel,
  kOwnNamespace,
  kControlWords
};

constexpr int64_t kBitmapWords = (1 << 22) / 64;  // The kernel's greatest pid_max.
constexpr int64_t kProcesses = 0;
constexpr int64_t kThreads = kBitmapWords;

bool follows_tasks(const Scope& scope) {
  return scope.is_command() || !scope.processes.empty() || !scope.threads.empty();
}

void store(int64_t& word, int64_t value) { std::atomic_ref{word}.store(value); }

}  // namespace

Result<std::unique_ptr<Gate>> Gate::create(const Scope& scope, RunningKernel& kernel, Maps& maps,
                                           Attachments& attachments) {
  std::unique_ptr<Gate> gate{new Gate{scope, maps}};
  gate->control_ = TRY(maps.add({.name = "control", .words = kControlWords}));
  TRY(gate->read_kernel_layout(kernel));
  if (!scope.cgroup.empty()) TRY(maps.set_cgroup(TRY(open_cgroup(scope.cgroup, Hierarchy::unified))));
  if (follows_tasks(scope)) TRY(gate->follow_tasks(attachments));
  return gate;
}

Result<void> Gate::read_kernel_layout(RunningKernel& kernel) {
  const Btf& types = *TRY(kernel.types());
  KernelLayout layout{types};
  const auto in_task = [&](std::string_view field) { return layout.offset("task_struct", field); };
  offsets_ = {in_task("pid"),  in_task("tgid"),       in_task("group_leader"),
              in_task("comm"), in_task("thread_pid"), in_task("thread_info.status")};
  if (in_initial_pid_namespace()) return layout.check("follow tasks");
  offsets_.level = layout.offset("pid", "level");
  offsets_.numbers = layout.offset("pid", "numbers");
  offsets_.number_namespace = layout.offset("upid", "ns");
  offsets_.number_size = layout.size("upid");
  TRY(layout.check("follow tasks"));

  // To learn the depth and address of sonde's PID namespace, run a BPF program once in this task.
  ir::Builder builder;
  const Int own = builder.read(builder.input(Input::task) + offsets_.thread_pid, 8, builder.end());
  const Int level = builder.read(own + offsets_.level, 4, builder.end());
  const Int space = builder.read(
      own + level * offsets_.number_size + (offsets_.numbers + offsets_.number_namespace), 8, builder.end());
  builder.store(builder.row(control_), kOwnLevel, level);
  builder.store(builder.row(control_), kOwnNamespace, space);
  TRY(TRY(Loaded::load(builder.finish(), Hook::raw_tracepoint, maps_)).run({}));
  level_ = maps_.shared_row(control_)[kOwnLevel];
  namespace_ = maps_.shared_row(control_)[kOwnNamespace];
  return {};
}

// Every new task's bit is set or cleared at its fork, so reused ids need no other care.
Result<void> Gate::follow_tasks(Attachments& attachments) {
  constexpr size_t kEventBytes = 256 << 10;
  // Without inheritance, even a process's new threads are left out.
  if (!scope_.inherits) {
    scope_.threads = TRY(threads_to_join(scope_));
    scope_.processes.clear();
  }
  members_ = TRY(maps_.add({.name = "members", .words = 2 * kBitmapWords}));
  TRY(maps_.open_events(kEventBytes));

  ir::Builder fork;
  const Int parent = write_ids(fork);
  const Int child = fork.input(Input::word, 1);
  const Int id = write_id_of(fork, child);
  const Int inherits = scope_.inherits ? write_is_member(fork, parent) : 0;
  write_membership(fork, kThreads, id, inherits);
  const Int leader = fork.read(child + offsets_.leader, 8, fork.end());
  write_membership(fork, kProcesses, id, inherits & fork.test(leader, Condition::equal, child));
  fork.when(inherits & fork.test(leader, Condition::equal, child),
            [&] { write_event(fork, static_cast<int64_t>(ProcessEvent::Kind::fork), id, parent >> 32); });
  handlers_.push_back(TRY(Loaded::load(fork.finish(), Hook::raw_tracepoint, maps_)));
  TRY(attachments.to_raw_tracepoint(handlers_.back(), "sched_process_fork"));

  ir::Builder exec;
  const Int ids = write_ids(exec);
  exec.branch(ids, Condition::equal, 0, exec.end());
  exec.when(ids >> 32, Condition::equal, exec.load(exec.row(control_), kAwaitingExec), [&] {
    write_membership(exec, scope_.inherits ? kProcesses : kThreads, ids >> 32, 1);
    exec.store(exec.row(control_), kAwaitingExec, 0);
  });
  // The tracepoint's second argument is the number that the thread had before it took over the process's.
  const Int former_id = ir::extend(exec.input(Input::word, 1), 32, false);
  exec.branch(former_id, Condition::equal, exec.input(Input::ids) >> 32, exec.end());
  exec.when(write_is_member(exec, ids), [&] {
    write_event(exec, static_cast<int64_t>(ProcessEvent::Kind::exec_by_other_thread), ids >> 32, 0);
  });
  handlers_.push_back(TRY(Loaded::load(exec.finish(), Hook::raw_tracepoint, maps_)));
  TRY(attachments.to_raw_tracepoint(handlers_.back(), "sched_process_exec"));

  for (const pid_t pid : scope_.processes) admit(pid);
  // Descendants are listed only now, so that a child born meanwhile is either listed or seen at its fork.
  for (const pid_t pid : TRY(processes_to_join(scope_))) admit(pid);
  for (const pid_t thread : scope_.threads) set_bit(kThreads, thread);
  return {};
}

Result<void> Gate::watch_first_threads(RunningKernel& kernel, Attachments& attachments) {
  constexpr int64_t kGroupIsExiting = 4;  // SIGNAL_GROUP_EXIT
  if (!follows_tasks(scope_)) return {};
  KernelLayout layout{*TRY(kernel.types())};
  ir::Builder exit;
  const ir::Label end = exit.end();
  const Int ids = write_ids(exit);
  exit.branch(ids >> 32, Condition::not_equal, ir::extend(ids, 32, false), end);
  exit.branch(write_is_member(exit, ids), Condition::equal, 0, end);
  // No event is sent if the whole process is ending, or if another thread's exec is ending this one.
  const Int group = exit.read(exit.input(Input::task) + layout.offset("task_struct", "signal"), 8, end);
  const auto in_group = [&](std::string_view field, size_t size) {
    return exit.read(group + layout.offset("signal_struct", field), size, end);
  };
  exit.branch(in_group("live", 4), Condition::equal, 0, end);
  exit.branch(in_group("flags", 4) & kGroupIsExiting, Condition::not_equal, 0, end);
  exit.branch(in_group("group_exec_task", 8), Condition::not_equal, 0, end);
  write_event(exit, static_cast<int64_t>(ProcessEvent::Kind::first_thread_ended), ids >> 32, 0);
  TRY(layout.check("follow tasks"));
  handlers_.push_back(TRY(Loaded::load(exit.finish(), Hook::raw_tracepoint, maps_)));
  return attachments.to_raw_tracepoint(handlers_.back(), "sched_process_exit");
}

void Gate::set_bit(int64_t first_word, pid_t id) {
  if (id / 64 < kBitmapWords)
    std::atomic_ref{maps_.shared_row(members_)[static_cast<size_t>(first_word + id / 64)]}.fetch_or(
        int64_t{1} << id % 64);
}

// A process's bit stays set after its end, until its number is used again.
bool Gate::has_running_members() const {
  if (!follows_tasks(scope_)) return false;
  const std::span<int64_t> words = maps_.shared_row(members_).subspan(kProcesses, kBitmapWords);
  for (size_t word = 0; word < words.size(); ++word) {
    for (auto bits = static_cast<uint64_t>(words[word]); bits != 0; bits &= bits - 1) {
      if (!has_ended(watch_process(static_cast<pid_t>(word * 64) + std::countr_zero(bits)))) return true;
    }
  }
  return false;
}

void Gate::admit(pid_t process) { set_bit(kProcesses, process); }
void Gate::admit_at_exec(pid_t process) { store(maps_.shared_row(control_)[kAwaitingExec], process); }
void Gate::set_armed(bool armed) { store(maps_.shared_row(control_)[kArmed], armed); }
void Gate::want_events() { store(maps_.shared_row(control_)[kWantsEvents], 1); }
uint64_t Gate::lost_events() const { return static_cast<uint64_t>(maps_.shared_row(control_)[kLostEvents]); }

std::vector<ProcessEvent> Gate::take_events() {
  std::vector<ProcessEvent> events;
  if (!follows_tasks(scope_)) return events;
  maps_.read_events([&](Words words) {
    events.push_back({static_cast<ProcessEvent::Kind>(words[0]), static_cast<pid_t>(words[1]),
                      static_cast<pid_t>(words[2])});
  });
  return events;
}

uint64_t Gate::misses() const {
  uint64_t total = 0;
  for (const Loaded& handler : handlers_) total += handler.misses();
  return total;
}

void Gate::write_event(ir::Builder& builder, Int kind, Int pid, Int parent) const {
  const ir::Row control = builder.row(control_);
  builder.when(builder.load(control, kWantsEvents), [&] {
    const ir::Label full = builder.label();
    builder.emit(std::array<ir::Part, 3>{kind, pid, parent}, full);
    builder.jump(builder.end());
    builder.place(full);
    builder.increase(control, kLostEvents, 1);
  });
}

Int Gate::write_id_of(ir::Builder& builder, Int task) const {
  if (level_ == 0) return builder.read(task + offsets_.tid, 4, builder.end());
  const Int id = builder.variable(0);
  const ir::Label outside = builder.label();
  const Int numbered = builder.read(task + offsets_.thread_pid, 8, outside);
  builder.branch(builder.read(numbered + offsets_.level, 4, outside), Condition::less, level_, outside);
  const Int ours = numbered + (offsets_.numbers + level_ * offsets_.number_size);
  builder.branch(builder.read(ours + offsets_.number_namespace, 8, outside), Condition::not_equal, namespace_,
                 outside);
  builder.set(id, builder.read(ours, 4, outside));
  builder.place(outside);
  return id;
}

Int Gate::write_ids(ir::Builder& builder) const {
  return level_ == 0 ? builder.input(Input::ids) : write_ids_of(builder, builder.input(Input::task));
}

Int Gate::write_ids_of(ir::Builder& builder, Int task) const {
  const Int process = write_id_of(builder, builder.read(task + offsets_.leader, 8, builder.end()));
  return process << 32 | write_id_of(builder, task);
}

Int Gate::write_is_member(ir::Builder& builder, Int ids) const {
  const ir::Row members = builder.row(members_);
  const auto bit = [&](int64_t first_word, Int id) {
    return builder.load(members, (id >> 6) + first_word) >> id & 1;
  };
  const Int of_process = bit(kProcesses, ids >> 32);
  return scope_.threads.empty() && scope_.inherits ? of_process
                                                   : of_process | bit(kThreads, ir::extend(ids, 32, false));
}

Int Gate::write_awaited_process(ir::Builder& builder) const {
  return builder.load(builder.row(control_), kAwaitingExec);
}

// Nobody else changes this bit now, so an atomic add of the difference sets it and spares its neighbours.
void Gate::write_membership(ir::Builder& builder, int64_t first_word, Int id, Int is_member) const {
  const ir::Row members = builder.row(members_);
  const Int word = (id >> 6) + first_word;
  builder.when(id, [&] {
    builder.increase(members, word, (is_member - (builder.load(members, word) >> id & 1)) << id);
  });
}

Int Gate::write_check(ir::Builder& builder, Int is_exec) const {
  const ir::Label end = builder.end();
  const ir::Label belongs = builder.label();
  builder.branch(builder.load(builder.row(control_), kArmed), Condition::equal, 0, end);
  const Int ids = write_ids(builder);
  if (follows_tasks(scope_)) {
    builder.branch(write_is_member(builder, ids), Condition::not_equal, 0, belongs);
    builder.when(is_exec, [&] {
      builder.branch(ids, Condition::equal, 0, end);
      builder.branch(ids >> 32, Condition::equal, builder.load(builder.row(control_), kAwaitingExec),
                     belongs);
    });
    builder.jump(end);
  } else {
    builder.branch(ids >> 32, Condition::equal, ::getpid(), end);
    write_system_wide_check(builder);
  }
  builder.place(belongs);
  return ids;
}

bool Gate::can_check_others() const {
  const Result<std::vector<int>> online = online_cpus();
  return follows_tasks(scope_) ||
         (scope_.cgroup.empty() && scope_.name.empty() && online && *online == scope_.cpus);
}

Int Gate::write_check_of(ir::Builder& builder, Int task) const {
  builder.branch(builder.load(builder.row(control_), kArmed), Condition::equal, 0, builder.end());
  const Int ids = write_ids_of(builder, task);
  if (follows_tasks(scope_)) {
    builder.branch(write_is_member(builder, ids), Condition::equal, 0, builder.end());
  } else {
    builder.branch(ids >> 32, Condition::equal, ::getpid(), builder.end());
  }
  return ids;
}

void Gate::write_system_wide_check(ir::Builder& builder) const {
  const ir::Label end = builder.end();
  if (const Result<std::vector<int>> online = online_cpus(); !online || *online != scope_.cpus) {
    std::vector<int64_t> chosen(static_cast<size_t>(scope_.cpus.back()) + 2);
    for (const int cpu : scope_.cpus) chosen[static_cast<size_t>(cpu)] = 1;
    builder.branch(builder.table_word(chosen, builder.input(Input::cpu)), Condition::equal, 0, end);
  }
  if (!scope_.cgroup.empty()) builder.branch(builder.input(Input::in_cgroup), Condition::not_equal, 1, end);
  if (scope_.name.empty()) return;
  const Int leader = builder.read(builder.input(Input::task) + offsets_.leader, 8, end);
  const ir::Text name = builder.read_text(leader + offsets_.name, ir::kNameCapacity - 1, end);
  builder.branch(builder.compare(name, builder.text(scope_.name)), Condition::not_equal, 0, end);
}

Int Gate::write_is_foreign_call(ir::Builder& builder) const {
  constexpr int64_t kInCompatibleCall = 2;  // TS_COMPAT
  return builder.input(Input::task_field, offsets_.status) & kInCompatibleCall;
}

}  // namespace sonde::bpf
