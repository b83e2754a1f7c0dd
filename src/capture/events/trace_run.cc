#include "capture/events/trace_run.h"

#include "capture/events/event_stacks.h"
#include "capture/record_merger.h"
#include "engine/bpf/syscall_tracer.h"
#include "engine/ptrace/syscall_tracer.h"
#include "kernel/rights.h"
#include "probe/signatures.h"

namespace sonde {
namespace {

using namespace std::chrono_literals;

// System calls, signals and the ends of threads, from BPF or from ptrace.
class SyscallSource final : public RingSource {
 public:
  SyscallSource(std::unique_ptr<ir::SyscallTracer> tracer, const Scope& scope, RecordMerger& merger)
      : tracer_(std::move(tracer)), scope_(scope), merger_(merger) {}

  Result<void> start(pid_t command) override { return tracer_->start(scope_.is_command() ? command : 0); }
  void stop() override {
    tracer_->stop([this] { merger_.drain(Clock::now()); });
  }
  bool has_survivors() const override { return tracer_->has_running_processes(); }
  std::vector<ir::RecordSource*> rings() const override { return {&tracer_->source()}; }

  ir::SyscallTracer& tracer() { return *tracer_; }

 private:
  std::unique_ptr<ir::SyscallTracer> tracer_;
  const Scope& scope_;
  RecordMerger& merger_;
};

// Chooses a trace's sources, and is itself the one that turns their records into events for the sink.
class Trace final : public LiveSource {
 public:
  using Teller = std::function<void(std::string_view)>;

  Trace(const TraceRequest& request, EventSink& sink, Sink& output, RunningKernel& kernel,
        StopSignals& signals)
      : request_(request),
        scope_(request.calls.scope),
        sink_(sink),
        output_(output),
        kernel_(kernel),
        live_(request.launch, scope_, request.duration, signals),
        calls_(request.calls) {
    calls_.beside_syscalls = request.has_syscalls;
    calls_.syscalls_by_ptrace = request.wants_ptrace;
    if (request.has_stacks && calls_.tracing)
      calls_.tracing->binaries = &stacks_.emplace(kernel).follower().binaries();
  }

  Result<TraceRun> run(const Teller& tell) {
    if (!calls_.include.empty()) {
      recorder_ = TRY(CallRecorder::create(calls_, kernel_, live_));
      schemas_.of_calls = &recorder_->schemas();
    }
    if (request_.has_syscalls)
      syscalls_ = std::make_unique<SyscallSource>(TRY(choose_syscall_tracer(tell)), scope_, merger_);
    if (syscalls_) merger_.add(*syscalls_);
    if (recorder_) merger_.add(*recorder_);
    assembler_.emplace(request_.events, std::move(schemas_), sink_, stacks_ ? &*stacks_ : nullptr);
    return finish(TRY(live_.run({syscalls_.get(), recorder_.get(), this, request_.extra_source})));
  }

 private:
  Result<void> attach(pid_t command) override {
    if (!stacks_) return {};
    if (syscalls_ || recorder_->may_use_kernel()) TRY(stacks_->follower().follow(scope_, command));
    stacks_->follower().start();
    return {};
  }

  Result<void> start(pid_t command) override {
    if (command != 0 && scope_.is_command()) sink_.start(command);
    latest_record_ = Clock::now();
    if (const std::optional<int> waiting = syscalls_ ? syscalls_->tracer().waits_for_output() : std::nullopt)
      live_.serve(*waiting, [this] { print_for_waiting_target(); });
    return {};
  }

  void print_for_waiting_target() {
    syscalls_->tracer().catch_up([this] {
      latest_record_ = Clock::now();
      merger_.drain(latest_record_);
      output_.flush();
    });
  }

  Clock::time_point poll(Clock::time_point now) override {
    // A record is sent a moment after its time is read.
    const size_t taken = merger_.drain(now - 200us);
    if (taken > 0) {
      latest_record_ = now;
    } else {
      if (stacks_) stacks_->follower().catch_up(static_cast<uint64_t>(nanoseconds_of(now - 20ms)));
      sink_.reach(nanoseconds_of(now - 2ms));
    }
    const bool is_idle = now - latest_record_ > 100ms;
    if (is_idle) sink_.idle();
    if (has_match()) output_.flush();
    if (output_.failed() || sink_.has_enough()) live_.end(RunEnding::Cause::abandoned);
    if (taken > 10'000) return now;
    return Clock::now() + (is_idle ? 10ms : 2ms);
  }

  Result<TraceRun> finish(RunEnding ending) {
    merger_.drain(std::nullopt);
    const bool is_over = ending.cause == RunEnding::Cause::target_ended && !syscalls_ && scope_.cpus.empty();
    assembler_->finish(Clock::now_ns(), is_over ? Event::Outcome::unseen : Event::Outcome::detached);
    sink_.finish();
    TraceRun run{.has_match = has_match(), .ending = std::move(ending)};
    if (recorder_) {
      run.facts = TRY(recorder_->profile()).run;
      run.errors = recorder_->errors();
    }
    run.facts.elapsed_ns = run.ending.elapsed_ns;
    run.facts.losses.add(merger_.losses());
    run.facts.losses.add(assembler_->losses());
    if (stacks_) stacks_->add_shortfalls(run.facts);
    if (syscalls_) run.facts.losses.add(syscalls_->tracer().losses());
    run.facts.notes.insert(run.facts.notes.end(), notes_.begin(), notes_.end());
    run.ending.note_survivors(run.facts.notes);
    return run;
  }

  bool has_match() const { return syscalls_ || !recorder_ || recorder_->has_match(); }

  Result<std::unique_ptr<ir::SyscallTracer>> choose_syscall_tracer(const Teller& tell) {
    const ir::SyscallSelection selection = TRY(select_syscalls());
    if (!request_.wants_ptrace) {
      Result<std::unique_ptr<ir::SyscallTracer>> tracer =
          bpf::make_syscall_tracer(selection, scope_, calls_.ring_bytes, kernel_);
      if (tracer || tracer.error().os_code == 0 || !scope_.cpus.empty()) return tracer;
      if (stacks_)
        return error("-k takes the stacks of system calls only through BPF: {}", tracer.error().message);
      tell(
          ::geteuid() != 0
              ? "tracing through ptrace, which stops the target at each call; as root it is many times faster"
              : "tracing through ptrace, which is slow: " + tracer.error().message);
    }
    std::unique_ptr<ir::SyscallTracer> tracer =
        TRY(ptrace::make_syscall_tracer(selection, scope_, calls_.ring_bytes, request_.shares_output));
    tracer->prepare(live_.launch());
    return tracer;
  }

  Result<ir::SyscallSelection> select_syscalls() {
    ir::PredicateSet predicates{request_.syscall_predicates, false, request_.calls.tracing};
    ir::SyscallSelection selection =
        TRY(ir::select_syscalls(request_.syscalls, request_.excluded_syscalls, predicates,
                                [&](const Syscall& call) { return signatures_.of(call); }));
    selection.options = calls_.tracing.value_or(ir::RecordOptions{});
    selection.beside_hooks = recorder_ && recorder_->uses_hooks();
    for (const auto& [number, schema] : selection.schemas)
      schemas_.of_syscalls[number] = predicates.schemas()[schema];
    notes_ = predicates.notes();
    return selection;
  }

  const TraceRequest& request_;
  const Scope& scope_;
  EventSink& sink_;
  Sink& output_;
  RunningKernel& kernel_;
  LiveRun live_;
  CallRequest calls_;
  std::optional<EventStacks> stacks_;
  KernelSignatures signatures_{kernel_};
  EventAssembler::Schemas schemas_;
  std::vector<std::string> notes_;
  std::unique_ptr<CallRecorder> recorder_;
  std::unique_ptr<SyscallSource> syscalls_;
  std::optional<EventAssembler> assembler_;
  RecordMerger merger_{[this](ir::RecordSource& source, std::span<const int64_t> record) {
                         if (stacks_) stacks_->set_source(source);
                         assembler_->take(record);
                       },
                       [this](uint64_t events, int64_t time_ns) { sink_.lose(events, time_ns); }};
  Clock::time_point latest_record_;
};

}  // namespace

Result<TraceRun> run_trace(const TraceRequest& request, EventSink& sink, Sink& output, RunningKernel& kernel,
                           StopSignals& signals, const std::function<void(std::string_view)>& tell) {
  return Trace{request, sink, output, kernel, signals}.run(tell);
}

}  // namespace sonde
