// Follows the code of a live run's processes, and makes the engines' stacks into places in it.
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

// As an engine took it.
struct TakenStack {
  int32_t pid = 0;
  int32_t cpu = 0;
  bool is_hooked = false;
  bool is_whole = false;
  std::optional<Truncation> cause;  // Only if sonde has finished the stack, and it is not whole.
  uint64_t hash = 0;
  std::vector<uint64_t> kernel;   // From the site outwards, without the tracer's own frames.
  std::vector<uint64_t> program;  // Addresses; or from hooks, places.
};

class StackFollower {
 public:
  explicit StackFollower(RunningKernel& kernel);
  StackFollower(const StackFollower&) = delete;
  StackFollower& operator=(const StackFollower&) = delete;

  // Hooks need none of this. `command` is zero, or waits to run. Zero `ring_pages` means enough for no
  // counters.
  Result<void> follow(const Scope& scope, pid_t command, std::span<perf::SampledCounter> counters = {},
                      size_t ring_pages = 0);
  // Sees each perf record once it has been taken in, from those that start() makes up.
  void observe(std::function<void(Bytes)> observer) { observer_ = std::move(observer); }
  void start();
  // Null unless it follows.
  perf::Sampler* sampler() const { return sampler_.get(); }
  void catch_up(uint64_t time_ns);
  // For Launch::after_privileged_exec.
  void catch_up_with_waiting(pid_t command);

  // Of a record of `source`, whose chunks these are. Null if it has none. Valid until the next call.
  const TakenStack* read(ir::RecordSource& source, std::span<const int64_t> record, Snapshot chunks,
                         const RecordSchema* schema);
  // The callers, the innermost first. `shape` is null for a system call.
  void callers_in(const TakenStack& stack, const RecordSchema* schema, std::vector<CodePlace>& places);

  Binaries& binaries() { return binaries_; }
  TaskHistory& tasks() { return tasks_; }
  void add_shortfalls(RunFacts& facts) const;

 private:
  struct LessonKey {
    ir::StackTables* tables;
    uint64_t image;
    uint64_t address;
    auto operator<=>(const LessonKey&) const = default;  // NOLINT(modernize-use-nullptr): it has no 0.
  };
  struct Lesson {
    CodePlace place;
    uint64_t witness;
  };

  void take(Bytes record);
  void take_all(const std::string& records);
  void rejoin(const DroppedEvents::Drop& drop, uint64_t time_ns);
  uint64_t witness_at(uint64_t address, CodePlace place);
  void unteach(int32_t pid);
  void unteach_replaced_code(int32_t pid);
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
  std::map<int32_t, std::map<LessonKey, Lesson>> taught_;
  TakenStack stack_;
  Unwinder unwinder_{binaries_};
  StackCopy memory_;
};

}  // namespace sonde
