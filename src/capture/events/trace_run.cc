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

class Trace {
 public:
  Trace(const TraceRequest& request, RunningKernel& kernel, StopSignals& signals)
      : request_(request),
        scope_(request.calls.scope),
        kernel_(kernel),
        loop_(signals),
        launch_(request.launch),
        calls_(request.calls) {
    calls_.beside_syscalls = request.has_syscalls;
    if (request.has_stacks && calls_.tracing)
      calls_.tracing->binaries = &stacks_.emplace(kernel).follower().binaries();
  }

  Result<void> prepare(const std::function<void(std::string_view)>& tell) {
    if (!request_.calls.include.empty()) {
      recorder_ = TRY(CallRecorder::create(calls_, kernel_));
      TRY(recorder_->prepare(launch_, loop_));
      schemas_.of_calls = &recorder_->schemas();
    }
    if (!request_.has_syscalls) return {};
    const ir::SyscallSelection selection = TRY(select_syscalls());
    const size_t ring_bytes = request_.calls.ring_bytes;
    if (!request_.wants_ptrace) {
      Result<std::unique_ptr<ir::SyscallTracer>> tracer =
          bpf::make_syscall_tracer(selection, scope_, ring_bytes, kernel_);
      if (tracer) syscalls_ = tracer.take();
      if (tracer) return {};
      if (tracer.error().os_code == 0 || !scope_.cpus.empty()) return tracer.error();
      if (stacks_)
        return error("-k takes the stacks of system calls only through BPF: {}", tracer.error().message);
      tell(
          ::geteuid() != 0
              ? "tracing through ptrace, which stops the target at each call; as root it is many times faster"
              : "tracing through ptrace, which is slow: " + tracer.error().message);
    }
    syscalls_ = TRY(ptrace::make_syscall_tracer(selection, scope_, ring_bytes, request_.shares_output));
    syscalls_->prepare(launch_);
    return {};
  }

  Result<TraceRun> run(EventSink& sink, Sink& output) {
    launch_.before_exec = [&](pid_t command) -> Result<void> {
      if (recorder_) TRY(recorder_->attach(command));
      if (stacks_ && (syscalls_ || recorder_->may_use_kernel()))
        TRY(stacks_->follower().follow(scope_, command));
      if (stacks_) stacks_->follower().start();
      if (syscalls_) TRY(syscalls_->start(scope_.is_command() ? command : 0));
      if (recorder_) recorder_->start();
      return request_.launch.before_exec ? request_.launch.before_exec(command) : Result<void>{};
    };
    if (syscalls_) loop_.ask_about_survivors([this] { return syscalls_->has_running_processes(); });
    TraceRun run;
    run.command = TRY(loop_.begin(launch_, scope_));
    if (run.command && scope_.is_command()) sink.start(run.command->pid());
    EventAssembler assembler{request_.events, std::move(schemas_), sink, stacks_ ? &*stacks_ : nullptr};
    RecordMerger merger{[&](ir::RecordSource& source, std::span<const int64_t> record) {
                          if (stacks_) stacks_->set_source(source);
                          assembler.take(record);
                        },
                        [&](uint64_t events, int64_t time_ns) { sink.lose(events, time_ns); }};
    const Clock::time_point start = Clock::now();
    const RunLoop::Woken woken = follow(merger, sink, output);
    const std::chrono::nanoseconds elapsed = Clock::now() - start;
    run.was_stopped = woken != RunLoop::Woken::target_ended && !output.failed() && !sink.has_enough();

    if (syscalls_) syscalls_->stop([&] { drain(merger, Clock::now()); });
    if (recorder_) recorder_->stop();
    drain(merger, std::nullopt);
    const bool is_over = woken == RunLoop::Woken::target_ended && !syscalls_ && scope_.cpus.empty();
    assembler.finish(nanoseconds_of(Clock::now()),
                     is_over ? Event::Outcome::unseen : Event::Outcome::detached);
    sink.finish();
    if (recorder_) {
      run.facts = TRY(recorder_->profile()).run;
      run.errors = recorder_->errors();
    }
    run.has_match = has_match();
    run.facts.elapsed_ns = elapsed.count();
    run.facts.losses.add(merger.losses());
    run.facts.losses.add(assembler.losses());
    if (stacks_) stacks_->add_shortfalls(run.facts);
    if (syscalls_) run.facts.losses.add(syscalls_->losses());
    run.facts.notes.insert(run.facts.notes.end(), notes_.begin(), notes_.end());
    loop_.add_notes(run.facts.notes);
    return run;
  }

 private:
  bool has_match() const { return syscalls_ || !recorder_ || recorder_->has_match(); }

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

  size_t drain(RecordMerger& merger, std::optional<Clock::time_point> horizon) {
    if (syscalls_) merger.add(&syscalls_->source());
    for (ir::RecordSource* source : recorder_ ? recorder_->sources() : std::vector<ir::RecordSource*>{})
      merger.add(source);
    return merger.drain(horizon);
  }

  RunLoop::Woken follow(RecordMerger& merger, EventSink& sink, Sink& output) {
    const Clock::time_point end = time_after(Clock::now(), request_.duration.value_or(Seconds::max()));
    Clock::time_point latest = Clock::now();
    if (const std::optional<int> waiting = syscalls_ ? syscalls_->waits_for_output() : std::nullopt) {
      loop_.serve(*waiting, [&] {
        syscalls_->catch_up([&] {
          drain(merger, latest = Clock::now());
          output.flush();
        });
      });
    }
    for (Clock::duration pause = 1ms;;) {
      const RunLoop::Woken woken = loop_.wait(std::min(Clock::now() + pause, end));
      const Clock::time_point now = Clock::now();
      if (woken != RunLoop::Woken::deadline || now >= end) return woken;
      // A record is sent a moment after its time is read.
      const size_t taken = drain(merger, now - 200us);
      if (taken > 0) latest = now;
      if (taken == 0 && stacks_)
        stacks_->follower().catch_up(static_cast<uint64_t>(nanoseconds_of(now - 20ms)));
      if (taken == 0) sink.reach(nanoseconds_of(now - 2ms));
      if (now - latest > 100ms) sink.rest();
      if (has_match()) output.flush();
      if (output.failed() || sink.has_enough()) return woken;
      pause = taken > 10'000 ? 0ms : now - latest < 100ms ? 2ms : 10ms;
    }
  }

  const TraceRequest& request_;
  const Scope& scope_;
  RunningKernel& kernel_;
  RunLoop loop_;
  Launch launch_;
  CallRequest calls_;
  std::optional<EventStacks> stacks_;
  KernelSignatures signatures_{kernel_};
  EventAssembler::Schemas schemas_;
  std::vector<std::string> notes_;
  std::unique_ptr<CallRecorder> recorder_;
  std::unique_ptr<ir::SyscallTracer> syscalls_;
};

}  // namespace

Result<TraceRun> run_trace(const TraceRequest& request, EventSink& sink, Sink& output, RunningKernel& kernel,
                           StopSignals& signals, const std::function<void(std::string_view)>& tell) {
  Trace trace{request, kernel, signals};
  TRY(trace.prepare(tell));
  return trace.run(sink, output);
}

}  // namespace sonde
