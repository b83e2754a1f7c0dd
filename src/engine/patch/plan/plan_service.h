// Makes each plan on a thread of its own, so that a slow plan holds up neither other processes nor Ctrl-C.
#pragma once

#include <tuple>

#include "base/task_queue.h"
#include "engine/patch/plan/plan_cache.h"

namespace sonde::patch {

class PlanService {
 public:
  // The references must outlive it.
  PlanService(std::shared_ptr<TaskQueue> queue, FunctionSelector& selector, ir::PredicateSet& predicates,
              agent::Mode mode, KernelProbes kernel_probes, std::shared_ptr<const ScriptHooks> script)
      : queue_(std::move(queue)),
        selector_(selector),
        predicates_(predicates),
        mode_(mode),
        kernel_probes_(kernel_probes),
        script_(std::move(script)) {}

  // Call serve() when this is readable.
  const Fd& descriptor() const { return queue_->descriptor(); }
  void serve() { queue_->run_tasks(); }

  // The members beside the file are as in a PlanRequest.
  struct Object {
    Fd file;
    std::string spelled;
    bool is_executable;
    bool is_injected;
    std::string root;
    std::vector<uint64_t> changed_code;  // It counts only in the first request for the file.
  };
  // `done` is called at once if the plan is at hand, and otherwise by serve().
  using Done = std::function<void(const Result<const CachedPlan*>&)>;
  void request(Object object, Done done);

  const PlanCache& cache() const { return cache_; }

 private:
  // A file's identity, and not its build ID, which a stripped copy shares with its original.
  using Key = std::tuple<uint64_t, uint64_t, int64_t, int64_t, int64_t, bool, bool>;

  struct Entry {
    const CachedPlan* plan = nullptr;
    std::vector<Done> waiting;
  };

  void finish(const Key& key, Result<CachedPlan> made);

  std::shared_ptr<TaskQueue> queue_;
  FunctionSelector& selector_;
  ir::PredicateSet& predicates_;
  agent::Mode mode_;
  KernelProbes kernel_probes_;
  std::shared_ptr<const ScriptHooks> script_;
  PlanCache cache_;
  std::map<Key, Entry> entries_;
};

}  // namespace sonde::patch
