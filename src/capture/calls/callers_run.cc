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
// To name a stack may mean reading a large debug file, and meanwhile no unwind rules are cached for the
// engines, which cannot count a new stack without them. So stacks are named only while none is coming in, and
// at the end.
class StackCounter final : public LiveSource {
 public:
  StackCounter(const CallersRequest& request, CallRecorder& recorder, StackFollower& follower, Stacks& stacks)
      : request_(request),
        recorder_(recorder),
        follower_(follower),
        schemas_(recorder.schemas()),
        stacks_(stacks),
        set_(stacks.sets.emplace_back()),
        names_(follower.binaries(), stacks.frames, request.detail) {
    merger_.add(recorder);
    stacks.origins.number_of({});
    set_.weight = request.weight;
    for (const Probe& probe : request.calls.include)
      set_.event += (set_.event.empty() ? "" : ",") + probe.text;
  }

  Result<void> attach(pid_t command) override {
    if (recorder_.may_use_kernel()) TRY(follower_.follow(request_.calls.scope, command));
    follower_.start();
    return {};
  }

  Result<void> start(pid_t /*command*/) override {
    latest_record_ = Clock::now();
    return {};
  }

  Clock::time_point poll(Clock::time_point now) override {
    if (merger_.drain(now - 200us) > 0) {
      latest_record_ = now;
    } else {
      follower_.catch_up(static_cast<uint64_t>(nanoseconds_of(now - 20ms)));
    }
    if (now - latest_record_ < 100ms) return now + 1ms;
    name_new_paths();
    return now + 4ms;
  }

  // Call this after the run. It fills in the stacks, and says what is missing from them.
  Result<void> finish() {
    merger_.drain(std::nullopt);
    for (ir::RecordSource* ring : recorder_.rings()) add_counts(*ring->stack_tables());
    name_new_paths();
    Truncations truncations;
    for (const Path& path : paths_) {
      if (path.amount.count == 0) continue;
      const auto& [schema, callers, truncation] = *path.key;
      set_.add(0, path.frames, path.amount);
      if (truncation)
        truncations.add(*truncation, callers.empty() ? CodePlace{} : callers.back(), path.amount.count);
    }
    add_shortfalls(TRY(recorder_.profile()).run);
    truncations.describe(follower_.binaries(), stacks_.run);
    return {};
  }

 private:
  // A call in progress is known by its thread, its stack, its engine and its depth.
  using Key = std::tuple<int64_t, int64_t, int64_t, uint32_t>;
  // A path is the number of a schema, the callers, and why there are no more of them.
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
    if (!stack->is_whole) truncation = follower_.why_truncated(*stack, places_);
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

  void add_shortfalls(const RunFacts& engines) {
    constexpr size_t kMostNamed = 10;
    RunFacts& facts = stacks_.run;
    facts.losses.add(engines.losses);
    facts.losses.add(merger_.losses());
    facts.notes = engines.notes;
    for (const SkippedFunction& skipped :
         std::span{engines.skipped}.first(std::min(engines.skipped.size(), kMostNamed)))
      facts.notes.push_back(
          fmt::format("{} ({}) is not probed: {}", skipped.name, skipped.object, skipped.reason));
    if (engines.skipped.size() > kMostNamed)
      facts.notes.push_back(fmt::format("nor are {} more", grouped(engines.skipped.size() - kMostNamed)));
    follower_.add_shortfalls(facts);
  }

  Path& path_of(PathKey key) {
    const auto [entry, is_new] = by_key_.try_emplace(std::move(key));
    if (is_new) entry->second = &paths_.emplace_back(Path{&entry->first});
    return *entry->second;
  }

  uint64_t weight_of(int64_t value) const {
    return request_.weight.empty() ? 1 : static_cast<uint64_t>(std::max<int64_t>(value, 0));
  }

  static std::string object_of(const RecordSchema& schema) {
    if (schema.is_syscall) return "[syscall]";
    if (!schema.is_call) return "[event]";
    if (schema.in_kernel) return "[kernel]";
    const std::vector<std::string_view> parts = split(schema.probe, ':');
    return std::string{parts[std::min<size_t>(1, parts.size() - 1)]};
  }

  std::vector<FrameId> frames_of(size_t number, std::span<const CodePlace> callers, bool is_whole) {
    const RecordSchema& schema = schemas_[number];
    std::vector<FrameId> frames{stacks_.frames.number_of({schema.is_call ? schema.name : schema.probe,
                                                          object_of(schema),
                                                          {},
                                                          0,
                                                          schema.in_kernel || schema.is_syscall})};
    for (const CodePlace place : callers) {
      if (place.binary == 0) {
        frames.push_back(stacks_.frames.number_of({"[unknown]"}));
      } else {
        names_.append(place, false, frames);
      }
    }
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
  CallRecorder& recorder_;
  StackFollower& follower_;
  const std::deque<RecordSchema>& schemas_;
  Stacks& stacks_;
  StackSet& set_;
  FrameNames names_;
  std::vector<CodePlace> places_;
  std::deque<Path> paths_;
  size_t named_ = 0;  // The paths before this index have their frames.
  absl::node_hash_map<PathKey, Path*> by_key_;
  absl::flat_hash_map<uint64_t, Path*> by_hash_;
  std::map<Key, Call> awaited_;  // The calls whose filter or weight awaits their return.
  RecordMerger merger_{[this](ir::RecordSource& source, Record words) { take(source, words); }};
  Clock::time_point latest_record_;
};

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
  LiveRun live{request.launch, calls.scope, request.duration, signals};
  const std::unique_ptr<CallRecorder> recorder = TRY(CallRecorder::create(calls, kernel, live));
  CallersRun run;
  StackCounter counter{request, *recorder, follower, run.stacks};
  run.ending = TRY(live.run({recorder.get(), &counter}));

  TRY(counter.finish());
  run.errors = recorder->errors();
  run.has_match = recorder->has_match();
  RunFacts& facts = run.stacks.run;
  facts.elapsed_ns = run.ending.elapsed_ns;
  describe_this_machine(facts);
  if (calls.scope.is_command()) facts.command = request.launch.arguments;
  run.ending.note_survivors(facts.notes);
  run.ending.reap_if_ended(facts.notes);
  return run;
}

}  // namespace sonde
