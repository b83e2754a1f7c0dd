#include "engine/bpf/syscall_tracer.h"

#include <csignal>

#include "engine/bpf/descriptor_walk.h"
#include "engine/bpf/gate.h"
#include "engine/bpf/record_ring.h"
#include "engine/bpf/task_hooks.h"
#include "ir/library.h"
#include "syscall/printer.h"

namespace sonde::bpf {
namespace {

using ir::Condition;
using ir::Input;
using ir::Int;

constexpr uint32_t kMostTracedThreads = 1 << 15;
constexpr size_t kSignalInfoSize = 48;

class Tracer : public ir::SyscallTracer, ir::SyscallPlatform {
 public:
  Tracer(const ir::RecordOptions& options, const Btf& types, RunningKernel& kernel)
      : options_(options), layout_(types), attachments_(kernel.pmus()) {}

  Result<void> attach(const ir::SyscallSelection& selection, const Scope& scope, size_t ring_bytes,
                      RunningKernel& kernel) {
    gate_ = TRY(Gate::create(scope, kernel, maps_, attachments_));
    ring_ = TRY(RecordRing::create(maps_, ring_bytes, *TRY(kernel.types()), options_));
    tallies = ring_->tallies();
    threads = TRY(maps_.add({.name = "threads",
                             .kind = ir::Table::Kind::hash,
                             .capacity = kMostTracedThreads,
                             .words = kThreadWords}));
    const TaskHooks hooks = TRY(TaskHooks::choose(kernel));
    for (const bool at_end : {false, true}) {
      for (size_t group = 0; group < selection.groups.size(); ++group) {
        ir::Program program = TRY(ir::syscall_handler(selection, group, *this, at_end));
        TRY(layout_.check("trace system calls"));
        TRY(hooks.add({std::move(program), at_end}, maps_, &attachments_, handlers_));
      }
    }
    TRY(add(for_delivery(), TaskHook::raw("signal_deliver")));
    if (gate_->can_check_others()) TRY(add(for_sending(), TaskHook::raw("signal_generate")));
    return add(for_thread_end(), hooks.thread_end);
  }

  Result<void> start(pid_t command) override {
    if (command != 0) gate_->admit_at_exec(command);
    gate_->set_armed(true);
    return {};
  }

  bool has_running_processes() const override { return gate_->has_running_members(); }
  void stop(const std::function<void()>& /*drain*/) override { gate_->set_armed(false); }
  ir::RecordSource& source() override { return *ring_; }

  Losses losses() const override {
    Losses losses;
    losses.add(Loss::missed_hits, gate_->misses());
    for (const Loaded& handler : handlers_) losses.add(Loss::missed_hits, handler.misses());
    return losses;
  }

 private:
  Result<void> add(const ir::Program& program, const TaskHook& site) {
    TRY(layout_.check("trace system calls"));
    handlers_.push_back(TRY(Loaded::load(program, site.hook, maps_, site.tracepoint)));
    return site.attach(handlers_.back(), attachments_);
  }

  Int write_check(ir::Builder& builder, Int is_exec) const override {
    return gate_->write_check(builder, is_exec);
  }
  Int write_is_foreign_call(ir::Builder& builder) const override {
    return gate_->write_is_foreign_call(builder);
  }
  void write_descriptor(ir::Builder& builder, Int number) const override {
    write_descriptor_walk(builder, layout_, number);
  }

  void write_send(ir::Builder& builder, ir::Label full) const override {
    const StackWriter* stacks = ring_->stack_tables();
    if (stacks != nullptr) {
      stacks->write_and_send(builder, ir::SiteKind::syscall, 0, 0, full);
    } else {
      builder.send(full);
    }
  }

  // exec leaves the program's path on the new stack, just above the environment.
  void write_new_program(ir::Builder& builder) const override {
    const ir::Label past = builder.label();
    const Int memory =
        builder.read(builder.input(Input::task) + layout_.offset("task_struct", "mm"), 8, past);
    const auto field = [&](std::string_view name) {
      return builder.read(memory + layout_.offset("mm_struct", name), 8, past);
    };
    const Int arguments = field("arg_start");
    ir::add_string(builder, chunk::kNewProgram, field("env_end"), decode::kLongestPath);
    ir::add_memory(builder, chunk::kNewArguments, arguments, field("arg_end") - arguments,
                   decode::kLongestPath);
    builder.place(past);
  }

  // Finishes a handler with code that sends one record. `add_chunks` emits the chunks after the task's name.
  ir::Program send_record(ir::Builder& builder, Int head, Int task, Int ids, Int detail,
                          const std::function<void()>& add_chunks) const {
    const auto lost_events = static_cast<int64_t>(ir::Ring::Tally::lost_events);
    const ir::Label full = builder.label();
    builder.limit_event(256);
    ir::begin_record(builder, head, builder.load(builder.row(tallies), lost_events), ids,
                     builder.input(Input::time));
    builder.put(detail);
    if (options_.names)
      ir::add_memory(builder, chunk::kThreadName, task + layout_.offset("task_struct", "comm"),
                     ir::kNameCapacity, ir::kNameCapacity);
    add_chunks();
    builder.send(full);
    builder.jump(builder.end());
    builder.place(full);
    builder.increase(builder.row(tallies), lost_events, 1);
    return builder.finish();
  }

  // A fatal signal is delivered as a SIGKILL to every thread. Those are skipped; for_sending() reports the
  // signal.
  ir::Program for_delivery() const {
    ir::Builder builder;
    const Int number = ir::extend(builder.input(Input::word, 0), 32, false);
    builder.branch(number, Condition::equal, SIGKILL, builder.end());
    const Int ids = gate_->write_check(builder);
    return send_record(builder, ir::record::kSignal, builder.input(Input::task), ids, number, [&] {
      ir::add_memory(builder, chunk::kSignalInfo, builder.input(Input::word, 1), kSignalInfoSize,
                     kSignalInfoSize);
    });
  }

  // signal_generate's arguments are the signal, its siginfo, the receiver, whether it is for the whole
  // process, and what became of it. In place of a siginfo there may be a Sender.
  ir::Program for_sending() const {
    enum Fate : int64_t { kQueued, kIgnored };
    enum Sender : int64_t { kThisProcess, kKernel };
    ir::Builder builder;
    const Int fate = ir::extend(builder.input(Input::word, 4), 32, false);
    builder.branch(fate, Condition::above, kIgnored, builder.end());
    const Int task = builder.input(Input::word, 2);
    const Int ids = gate_->write_check_of(builder, task);
    const Int number = ir::extend(builder.input(Input::word, 0), 32, false);
    return send_record(
        builder, fate * ir::record::kDiscarded | ir::record::kSignalSent, task, ids, number, [&] {
          const Int info = builder.input(Input::word, 1);
          builder.when(info, Condition::above, kKernel, [&] {
            ir::add_memory(builder, chunk::kSignalInfo, info, kSignalInfoSize, kSignalInfoSize);
          });
          builder.when(info, Condition::not_above, kKernel, [&] {
            ir::add_chunk(builder, chunk::kSignalInfo,
                          {number, info * SI_KERNEL,
                           gate_->write_ids(builder) >> 32 | builder.input(Input::user) << 32});
          });
        });
  }

  ir::Program for_thread_end() const {
    ir::Builder builder;
    const Int task = builder.input(Input::task);
    builder.erase(threads, std::array<ir::Part, 1>{task});
    const Int ids = gate_->write_check(builder);
    const Int status =
        builder.variable(builder.read(task + layout_.offset("task_struct", "exit_code"), 4, builder.end()));
    const ir::Label ordinary = builder.label();
    builder.branch(ids >> 32, Condition::not_equal, ir::extend(ids, 32, false), ordinary);
    const Int group = builder.read(task + layout_.offset("task_struct", "signal"), 8, ordinary);
    builder.branch(builder.read(group + layout_.offset("signal_struct", "group_exec_task"), 8, ordinary),
                   Condition::equal, 0, ordinary);
    builder.set(status, ir::record::kSuperseded);
    builder.place(ordinary);
    return send_record(builder, ir::record::kThreadEnd, task, ids, status, [] {});
  }

  ir::RecordOptions options_;
  mutable KernelLayout layout_;
  Maps maps_;
  std::unique_ptr<Gate> gate_;
  std::unique_ptr<RecordRing> ring_;
  std::deque<Loaded> handlers_;
  Attachments attachments_;
};

}  // namespace

Result<std::unique_ptr<ir::SyscallTracer>> make_syscall_tracer(const ir::SyscallSelection& selection,
                                                               const Scope& scope, size_t ring_bytes,
                                                               RunningKernel& kernel) {
  // Finding out whether BPF is allowed is much cheaper than reading BTF, so it comes first.
  TRY(create_map(BPF_MAP_TYPE_RINGBUF, "trial", 0, 0, static_cast<size_t>(::getpagesize())));
  const Result<const Btf*> types = kernel.types();
  if (!types) return Error{types.error().message, ENOENT};
  auto tracer = std::make_unique<Tracer>(selection.options, **types, kernel);
  TRY(tracer->attach(selection, scope, ring_bytes, kernel));
  return std::unique_ptr<ir::SyscallTracer>{std::move(tracer)};
}

}  // namespace sonde::bpf
