#include "capture/samples/record_run.h"

#include <unistd.h>

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "capture/record_merger.h"
#include "capture/samples/sample_editor.h"
#include "ir/core/record.h"
#include "kernel/cpu_watch.h"

namespace sonde {
namespace {

using namespace std::chrono_literals;
using Chains = SamplingOptions::Chains;

// A sample takes room for its whole copy of the stack.
size_t usual_ring_pages(Chains chains) {
  const auto cpus = static_cast<size_t>(std::max(::sysconf(_SC_NPROCESSORS_ONLN), 1L));
  return chains == Chains::unwound ? std::clamp<size_t>(std::bit_floor(32768 / cpus), 256, 4096) : 512;
}

// Writes the samples of perf events and of probed calls to one sink. It drives its CallRecorder itself,
// because the recorder must attach before the sampler, but stop after it.
class Recording final : public LiveSource {
 public:
  Recording(RecordRequest& request, RecordingSink& sink, RunningKernel& kernel, StopSignals& signals)
      : request_(request),
        sink_(sink),
        kernel_(kernel),
        live_(request.launch, request.calls.scope, request.duration, signals),
        events_(request.sampling, kernel),
        follower_(kernel) {}

  Result<RecordRun> run() {
    TRY(choose_events());
    live_.launch().after_privileged_exec = [this](pid_t command) {
      follower_.catch_up_with_waiting(command);
    };
    live_.ask_perf_about_survivors();
    RecordRun run;
    run.ending = TRY(live_.run({this}));
    drain(std::nullopt);
    editor_->record_losses(true);
    return describe(std::move(run));
  }

 private:
  Result<void> choose_events() {
    for (const auto& [probe, filter] : request_.events) TRY(events_.add(probe, filter));
    CallRequest& calls = request_.calls;
    if (calls.include.empty()) return request_.events.empty() ? events_.add_default() : Result<void>{};
    ir::RecordOptions& options = calls.tracing.emplace();
    options.values = false;
    options.entries_only = true;
    options.binaries = &follower_.binaries();
    options.unwinds = request_.sampling.chains != Chains::none;
    calls.ring_bytes = size_t{64} << 20;
    calls.engine = EngineChoice::uprobes;
    recorder_ = TRY(CallRecorder::create(calls, kernel_, live_));
    merger_.add(*recorder_);
    return {};
  }

  Result<void> attach(pid_t command) override {
    if (recorder_) TRY(recorder_->attach(command));
    const size_t pages = request_.ring_pages.value_or(usual_ring_pages(request_.sampling.chains));
    TRY(follower_.follow(request_.calls.scope, command, events_.counters, pages));
    if (request_.ring_pages &&
        follower_.sampler()->ring_bytes() < pages * static_cast<size_t>(::getpagesize()))
      events_.notes.push_back(
          fmt::format("each ring has only {} KiB; raise kernel.perf_event_mlock_kb or `ulimit -l`",
                      follower_.sampler()->ring_bytes() >> 10));
    extend_stack_copies(command);
    SampleEditor& editor = editor_.emplace(follower_, sink_, events_.counters, request_.calls.include,
                                           events_.attributes_for_calls(), extender_.get(), code_);
    events_.facts.events = editor.events();
    events_.facts.kernel_build = RunningKernel::build_id();
    TRY(sink_.begin(events_.facts));
    follower_.observe([&editor](Bytes record) { editor.take(record); });
    return {};
  }

  Result<void> start(pid_t command) override {
    follower_.start();
    if (recorder_) TRY(recorder_->start(command));
    live_.serve(follower_.sampler()->descriptor(), [this] {
      follower_.sampler()->clear_wakeups();
      drain(Clock::now());
    });
    flushed_ = Clock::now();
    return {};
  }

  Clock::time_point poll(Clock::time_point now) override {
    drain(now);
    if (now - flushed_ >= 100ms) {
      editor_->record_losses(false);
      if (!sink_.flush()) live_.end(RunEnding::Cause::abandoned);
      flushed_ = now;
    }
    return now + (recorder_ ? 2ms : 10ms);
  }

  void stop() override {
    follower_.sampler()->set_enabled(false, perf::Sampler::Which::all);
    if (recorder_) recorder_->stop();
  }

  bool has_survivors() const override { return recorder_ && recorder_->has_survivors(); }

  // Most stacks fit the kernel's copy, so a refusal is mentioned only if some did not.
  void extend_stack_copies(pid_t command) {
    const SamplingOptions& sampling = request_.sampling;
    if (sampling.chains != Chains::unwound || !sampling.extends_copies || events_.counters.empty()) return;
    Result<std::unique_ptr<bpf::StackExtender>> made = bpf::StackExtender::attach(
        *follower_.sampler(), events_.counters, request_.calls.scope, command, kernel_);
    if (made)
      extender_ = made.take();
    else
      why_not_extended_ = made.error().message;
  }

  void take_call(ir::RecordSource& source, std::span<const int64_t> words) {
    namespace record = ir::record;
    if ((words[record::kHead] & record::kKindMask) != record::kCall || !editor_) return;
    const RecordSchema& schema = recorder_->schemas().at(static_cast<uint64_t>(words[record::kDetail]) >> 32);
    if (const TakenStack* stack =
            follower_.read(source, words, Snapshot{words.subspan(record::kCallValues)}, &schema))
      editor_->add_call(schema.predicate, static_cast<int32_t>(words[record::kIds]),
                        static_cast<uint64_t>(words[record::kTime]), *stack);
  }

  // A call's record is sent a moment after its time is read.
  void drain(std::optional<Clock::time_point> now) {
    if (recorder_) {
      if (now) *now -= 1ms;
      while (merger_.drain(now) > 0) {
      }
    }
    follower_.catch_up(now ? static_cast<uint64_t>(nanoseconds_of(*now)) : UINT64_MAX);
  }

  Result<RecordRun> describe(RecordRun run) {
    INVARIANT(editor_);
    if (recorder_) {
      run.facts = TRY(recorder_->profile()).run;
      run.errors = recorder_->errors();
    }
    run.samples = editor_->samples();
    run.facts.losses.add(merger_.losses());
    run.facts.losses.add(Loss::lost_samples, editor_->lost());
    if (extender_) run.facts.losses.add(Loss::missed_hits, extender_->misses());
    const Truncations& truncations = editor_->truncations();
    truncations.describe(follower_.binaries(), run.facts);
    if (!why_not_extended_.empty() &&
        (truncations.has(Truncation::beyond_copy) || truncations.has(Truncation::absent_page)))
      run.facts.notes.push_back(
          fmt::format("only the first {} KiB of each stack were copied, because sonde {}",
                      request_.sampling.stack_bytes >> 10, why_not_extended_));
    follower_.add_shortfalls(run.facts);
    run.facts.notes.insert(run.facts.notes.end(), events_.notes.begin(), events_.notes.end());
    run.ending.note_survivors(run.facts.notes);
    cpus_.note_arrivals("sampled", run.facts.notes);
    if (!events_.counters.empty())
      cpus_.note_departures("sampled", request_.calls.scope.cpus, run.facts.notes);
    if (editor_->throttlings() != 0)
      run.facts.notes.push_back(
          fmt::format("the kernel held sampling back {}, so shares may be skewed; lower -F",
                      counted(editor_->throttlings(), "time")));
    if (const Result<void> finished = sink_.finish(code_.build_ids()); !finished)
      run.errors.push_back(finished.error().message);
    code_.finish(run.facts.notes);
    return run;
  }

  RecordRequest& request_;
  RecordingSink& sink_;
  RunningKernel& kernel_;
  LiveRun live_;
  CpuWatch cpus_;
  SampledEvents events_;
  StackFollower follower_;
  KeptCode code_{follower_.binaries(), request_.keeps_code};
  std::unique_ptr<CallRecorder> recorder_;
  std::unique_ptr<bpf::StackExtender> extender_;
  std::string why_not_extended_;
  std::optional<SampleEditor> editor_;
  RecordMerger merger_{
      [this](ir::RecordSource& source, std::span<const int64_t> words) { take_call(source, words); }};
  Clock::time_point flushed_;
};

}  // namespace

Result<RecordRun> run_record(RecordRequest request, RecordingSink& sink, RunningKernel& kernel,
                             StopSignals& signals) {
  return Recording{request, sink, kernel, signals}.run();
}

}  // namespace sonde
