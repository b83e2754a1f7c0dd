#include "capture/calls/callers_run.h"

#include <algorithm>

#include "base/text.h"
#include "capture/calls/stack_follower.h"
#include "capture/record_merger.h"
#include "ir/core/record.h"

namespace sonde {
namespace {

using namespace std::chrono_literals;
namespace record = ir::record;
using Record = std::span<const int64_t>;

// An engine sends each stack when it first sees it, and counts it from then on. Where a filter awaits
// returns, it sends every call.
//
// To name a stack may mean reading a large debug file, and meanwhile no engine is taught to count new stacks.
// So stacks are named only while none is coming in, and at the end.
class StackCounter {
 public:
  StackCounter(const CallersRequest& request, StackFollower& follower,
               const std::deque<RecordSchema>& schemas, Stacks& stacks)
      : request_(request),
        follower_(follower),
        schemas_(schemas),
        stacks_(stacks),
        set_(stacks.sets.emplace_back()),
        names_(follower.binaries(), stacks.frames, request.detail) {
    stacks.origins.number_of({});
    set_.weight = request.weight;
    for (const Probe& probe : request.calls.include)
      set_.event += (set_.event.empty() ? "" : ",") + probe.text;
  }

  void take(ir::RecordSource& source, Record words) {
    if (words.size() < record::kCallValues) return stacks_.run.losses.add(Loss::damaged_records);
    const Key key{words[record::kIds], words[record::kContext], words[record::kHead] & record::kHooked,
                  static_cast<uint32_t>(words[record::kDetail])};
    if ((words[record::kHead] & record::kKindMask) == record::kCallEnd) return end_call(key, words);
    const uint64_t number = static_cast<uint64_t>(words[record::kDetail]) >> 32;
    const Snapshot chunks{words.subspan(record::kCallValues)};
    const TakenStack* stack =
        number < schemas_.size() ? follower_.read(source, words, chunks, &schemas_[number]) : nullptr;
    if (stack == nullptr) return stacks_.run.losses.add(Loss::damaged_records);
    follower_.callers_in(*stack, &schemas_[number], places_);
    std::optional<Truncation> truncation;
    if (!stack->is_whole)
      truncation = stack->cause ? *stack->cause : truncation_of(places_, follower_.binaries());
    const Call call{&path_of({number, places_, truncation}),
                    weight_of(chunks.find_word(record::kWeightChunk).value_or(0))};
    if (stack->hash != 0) by_hash_.try_emplace(stack->hash, call.path);
    if ((words[record::kHead] & record::kTentative) != 0) {
      awaited_[key] = call;
    } else {
      call.path->amount += {1, call.weight};
    }
  }

  void add_counts(const ir::StackTables& tables) {
    tables.for_each_count([&](uint64_t hash, uint64_t count, uint64_t weight) {
      const Amount amount{count, request_.weight.empty() ? count : weight};
      if (count == 0) return;
      if (const auto known = by_hash_.find(hash); known != by_hash_.end()) {
        known->second->amount += amount;
      } else if (hash < schemas_.size()) {
        path_of({hash, {}, Truncation::unsent}).amount += amount;
      } else {
        stacks_.run.losses.add(Loss::damaged_records);
      }
    });
  }

  void name_new_paths() {
    for (; named_ < paths_.size(); ++named_) {
      const auto& [schema, callers, truncation] = *paths_[named_].key;
      paths_[named_].frames = frames_of(schema, callers, !truncation);
    }
  }

  void finish() {
    name_new_paths();
    for (const Path& path : paths_) {
      if (path.amount.count == 0) continue;
      const auto& [schema, callers, truncation] = *path.key;
      set_.add(0, path.frames, path.amount);
      if (truncation)
        truncations_.add(*truncation, callers.empty() ? CodePlace{} : callers.back(), path.amount.count);
    }
  }

  const Truncations& truncations() const { return truncations_; }

 private:
  using Key =
      std::tuple<int64_t, int64_t, int64_t, uint32_t>;  // The thread, its stack, the engine and the depth.

  // The number of the shape, the callers, and why there are no more of them.
  using PathKey = std::tuple<size_t, std::vector<CodePlace>, std::optional<Truncation>>;

  struct Path {
    const PathKey* key;
    std::vector<FrameId> frames;
    Amount amount;
  };

  struct Call {
    Path* path;
    uint64_t weight;
  };

  Path& path_of(PathKey key) {
    const auto [entry, is_new] = by_key_.try_emplace(std::move(key));
    if (is_new) entry->second = &paths_.emplace_back(Path{&entry->first});
    return *entry->second;
  }

  uint64_t weight_of(int64_t value) const {
    return request_.weight.empty() ? 1 : static_cast<uint64_t>(std::max<int64_t>(value, 0));
  }

  std::vector<FrameId> frames_of(size_t number, std::span<const CodePlace> callers, bool is_whole) {
    const RecordSchema& schema = schemas_[number];
    const std::vector<std::string_view> parts = split(schema.probe, ':');
    const std::string object = schema.is_syscall  ? "[syscall]"
                               : !schema.is_call  ? "[event]"
                               : schema.in_kernel ? "[kernel]"
                                                  : std::string{parts[std::min<size_t>(1, parts.size() - 1)]};
    std::vector<FrameId> frames{stacks_.frames.number_of(
        {schema.is_call ? schema.name : schema.probe, object, {}, 0, schema.in_kernel || schema.is_syscall})};
    for (const CodePlace place : callers)
      place.binary == 0 ? frames.push_back(stacks_.frames.number_of({"[unknown]"}))
                        : names_.append(place, false, frames);
    if (!is_whole) frames.push_back(names_.truncated());
    return frames;
  }

  void end_call(const Key& key, Record words) {
    const auto awaited = awaited_.extract(key);
    if (!awaited || (words[record::kHead] & record::kRejected) != 0 || words.size() <= record::kCallValues)
      return;
    const Call& call = awaited.mapped();
    const bool weighs_result = request_.weight == kResultWeight;
    call.path->amount += {1, weighs_result ? weight_of(words[record::kCallValues]) : call.weight};
  }

  const CallersRequest& request_;
  StackFollower& follower_;
  const std::deque<RecordSchema>& schemas_;
  Stacks& stacks_;
  StackSet& set_;
  FrameNames names_;
  std::vector<CodePlace> places_;
  std::deque<Path> paths_;
  size_t named_ = 0;  // So many of them have their frames.
  absl::node_hash_map<PathKey, Path*> by_key_;
  absl::flat_hash_map<uint64_t, Path*> by_hash_;
  Truncations truncations_;
  std::map<Key, Call> awaited_;
};

void describe_run(CallersRun& run, const RunFacts& engines, const RecordMerger& merger,
                  StackFollower& follower) {
  RunFacts& facts = run.stacks.run;
  facts.losses.add(engines.losses);
  facts.losses.add(merger.losses());
  facts.notes = engines.notes;
  for (const SkippedFunction& skipped :
       std::span{engines.skipped}.first(std::min<size_t>(engines.skipped.size(), 10)))
    facts.notes.push_back(
        fmt::format("{} ({}) is not probed: {}", skipped.name, skipped.object, skipped.reason));
  if (engines.skipped.size() > 10)
    facts.notes.push_back(fmt::format("nor are {} more", grouped(engines.skipped.size() - 10)));
  follower.add_shortfalls(facts);
}

}  // namespace

Result<CallersRun> run_callers(CallersRequest request, RunningKernel& kernel, StopSignals& signals) {
  StackFollower follower{kernel};
  CallRequest& calls = request.calls;
  ir::RecordOptions& options = calls.tracing.emplace();
  options.values = false;
  options.binaries = &follower.binaries();
  options.counts_stacks = options.entries_only =
      std::ranges::none_of(calls.predicates, &ir::Predicate::needs_return);
  options.weighs = true;
  calls.calibrate = false;
  calls.ring_bytes = size_t{64} << 20;
  const std::unique_ptr<CallRecorder> recorder = TRY(CallRecorder::create(calls, kernel));
  RunLoop loop{signals};
  TRY(recorder->prepare(request.launch, loop));
  request.launch.before_exec = [&](pid_t command) -> Result<void> {
    TRY(recorder->attach(command));
    if (recorder->may_use_kernel()) TRY(follower.follow(calls.scope, command));
    follower.start();
    recorder->start();
    return {};
  };
  std::optional<Child> command = TRY(loop.begin(request.launch, calls.scope));

  CallersRun run;
  StackCounter counter{request, follower, recorder->schemas(), run.stacks};
  RecordMerger merger{[&](ir::RecordSource& source, Record words) { counter.take(source, words); },
                      [](uint64_t, int64_t) {}};
  const auto drain = [&](std::optional<Clock::time_point> horizon) {
    for (ir::RecordSource* source : recorder->sources()) merger.add(source);
    return merger.drain(horizon);
  };
  const Clock::time_point start = Clock::now();
  const Clock::time_point end = time_after(start, request.duration.value_or(Seconds::max()));
  RunLoop::Woken woken = RunLoop::Woken::deadline;
  for (Clock::time_point now = start, latest = start; woken == RunLoop::Woken::deadline && now < end;
       now = Clock::now()) {
    drain(now - 200us) > 0 ? void(latest = now)
                           : follower.catch_up(static_cast<uint64_t>(nanoseconds_of(now - 20ms)));
    if (now - latest >= 100ms) counter.name_new_paths();
    woken = loop.wait(std::min(now + (now - latest < 100ms ? 1ms : 4ms), end));
  }
  run.stacks.run.elapsed_ns = std::chrono::nanoseconds{Clock::now() - start}.count();
  recorder->stop();
  drain(std::nullopt);
  for (ir::RecordSource* source : recorder->sources()) counter.add_counts(*source->stack_tables());
  counter.finish();
  describe_run(run, TRY(recorder->profile()).run, merger, follower);
  counter.truncations().describe(follower.binaries(), run.stacks.run);
  loop.add_notes(run.stacks.run.notes);
  run.errors = recorder->errors();
  run.has_match = recorder->has_match();
  describe_this_machine(run.stacks.run);
  if (calls.scope.is_command()) run.stacks.run.command = request.launch.arguments;
  if (command && woken != RunLoop::Woken::target_ended) {
    command->restore_terminal();
    run.running = std::move(command);
  } else if (command) {
    const Child::Ending ending = command->wait();
    run.status = ending.status;
    if (std::optional<std::string> remark = remark_on(ending))
      run.stacks.run.notes.push_back(*std::move(remark));
  }
  return run;
}

}  // namespace sonde
