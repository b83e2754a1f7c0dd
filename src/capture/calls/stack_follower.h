// Turns the stacks that engines take into places in files.
//
// An address means something only with what its process had mapped at that moment. So the follower reads
// perf's records of forks, execs and mappings, and takes them in up to the time of each stack that it is
// given.
//
// A BPF handler has no unwind tables, only a cache of unwind rules by address. At an address that is not in
// the cache, the handler sends the rest of the stack's memory. The follower finishes unwinding that, and adds
// the rules that it used to the cache. It evicts them when their process ends or their code is replaced.
#pragma once

#include <set>

#include "capture/dropped_events.h"
#include "engine/perf/sampler.h"
#include "ir/records/record_source.h"
#include "model/events/record_schema.h"
#include "model/events/snapshot.h"
#include "model/profile/profile.h"
#include "target/code/kernel_names.h"
#include "target/code/unwinder.h"
#include "target/scope.h"

namespace sonde {

// A stack as an engine took it.
struct TakenStack {
  int32_t pid = 0;
  int32_t cpu = 0;
  bool is_hooked = false;
  bool is_whole = false;
  std::optional<Truncation> cause;  // Set if sonde unwound the stack and did not reach its end.
  uint64_t hash = 0;
  std::vector<uint64_t> kernel;   // From the site outwards, without the tracer's own frames.
  std::vector<uint64_t> program;  // Addresses, or if `is_hooked`, packed places in files.
};

class StackFollower {
 public:
  explicit StackFollower(RunningKernel& kernel);
  StackFollower(const StackFollower&) = delete;
  StackFollower& operator=(const StackFollower&) = delete;

  // Opens the perf events, which stacks from hooks do not need. `command` is as for LiveSource::attach(). The
  // `counters` write their samples to the same rings. With zero `ring_pages`, those have a size that suits no
  // counters.
  Result<void> follow(const Scope& scope, pid_t command, std::span<perf::SampledCounter> counters = {},
                      size_t ring_pages = 0);
  // The observer sees each perf record once it has been taken in, including those that start() makes up.
  void observe(std::function<void(Bytes)> observer) { observer_ = std::move(observer); }
  void start();
  // The sampler is null until follow() has been called.
  perf::Sampler* sampler() const { return sampler_.get(); }
  void catch_up(uint64_t time_ns);
  // Call this from Launch::after_privileged_exec, while the command waits at its first instruction.
  void catch_up_with_waiting(pid_t command);

  // Yields the stack in the `chunks` of one of `source`'s records, or null if there is none. The stack is
  // valid until the next call.
  const TakenStack* read(ir::RecordSource& source, std::span<const int64_t> record, Snapshot chunks,
                         const RecordSchema* schema);
  // Fills `places` with the callers, the innermost first. `schema` is null for a system call.
  void callers_in(const TakenStack& stack, const RecordSchema* schema, std::vector<CodePlace>& places);
  // Says why a stack is not whole. Unless sonde unwound the stack, the cause is inferred from `places`.
  Truncation why_truncated(const TakenStack& stack, std::span<const CodePlace> places) {
    return stack.cause ? *stack.cause : truncation_of(places, binaries_);
  }

  Binaries& binaries() { return binaries_; }
  TaskHistory& tasks() { return tasks_; }
  void add_shortfalls(RunFacts& facts) const;

 private:
  struct RuleKey {
    ir::StackTables* tables;
    uint64_t image;
    uint64_t address;
    auto operator<=>(const RuleKey&) const = default;  // NOLINT(modernize-use-nullptr): it has no 0.
  };
  // What the address meant when its rule was put in the handler's cache.
  struct CachedRule {
    CodePlace place;
    uint64_t mapping_id;
  };

  void take(Bytes record);
  void take_all(const std::string& records);
  void rejoin(const DroppedEvents::Drop& drop, uint64_t time_ns);
  uint64_t mapping_id_at(uint64_t address, CodePlace place);
  void evict_rules(int32_t pid);
  void evict_rules_of_replaced_code(int32_t pid);
  void finish_stack(ir::StackTables* tables, Cursor rest);
  void drop_tracer_frames(const RecordSchema& schema);
  std::string_view kernel_function_at(uint64_t address);

  Binaries binaries_;
  TaskHistory tasks_{binaries_, TaskHistory::Time::live};
  KernelNames kernel_names_;
  Scope scope_;
  pid_t command_ = 0;
  Fd cgroup_;
  std::unique_ptr<perf::Sampler> sampler_;
  std::span<perf::SampledCounter> counters_;
  DroppedEvents dropped_;
  std::function<void(Bytes)> observer_;
  std::map<int32_t, std::map<RuleKey, CachedRule>> cached_rules_;  // By process.
  TakenStack stack_;
  Unwinder unwinder_{binaries_};
  StackCopy memory_;
};

}  // namespace sonde
