// Counts and times calls and events in the kernel, for one run.
#pragma once

#include "engine/bpf/calls/call_handlers.h"
#include "engine/bpf/calls/fiber_stacks.h"
#include "engine/bpf/calls/uprobe_meter.h"
#include "engine/bpf/record_ring.h"
#include "engine/bpf/task_hooks.h"
#include "ir/records/predicate_set.h"
#include "probe/signatures.h"

namespace sonde::bpf {

class CallEngine {
 public:
  // `counters` must cover all that will be added: one for each probe of each function.
  static Result<std::unique_ptr<CallEngine>> create(const Scope& scope, const CallOptions& options,
                                                    ir::PredicateSet& predicates, RunningKernel& kernel,
                                                    uint32_t counters);

  void arm() { gate_->set_armed(true); }
  // Ends the calls that are still in progress.
  Result<void> stop();
  Result<Profile> profile() const;
  // Returns null unless the run is a trace.
  ir::RecordSource* records() const { return records_.get(); }

  // For the files that attach each kind of site.
  RunningKernel& kernel() const { return kernel_; }
  ir::PredicateSet& predicates() const { return predicates_; }
  const CallOptions& options() const { return tables_.options; }
  Gate& gate() const { return *gate_; }
  Maps& maps() { return maps_; }
  Attachments& attachments() { return attachments_; }
  KernelSignatures& signatures() { return signatures_; }
  // Returns null unless the options ask for one.
  UprobeMeter* meter() { return meter_ ? &*meter_ : nullptr; }
  CallHandlers handlers() const { return {*gate_, tables_, predicates_.counts_apart()}; }

  // Allocates a function's counters. Returns the first, or nothing if they have run out.
  std::optional<uint32_t> add_counters(Function function, const ir::PredicateSet::Binding& binding);
  const Function& function_of(uint32_t counter) const;
  // Reports the function with this first counter as skipped, after the kernel has refused one of its sites.
  void withdraw(uint32_t counter, std::string reason);
  void skip(const Function& function, std::string reason);
  void note(const std::string& text);
  Losses& losses() { return facts_.losses; }

  // Each distinct handler is loaded once.
  Result<const Loaded*> load(const ir::Program& program, Hook hook, TypedFunction function = {},
                             const std::optional<ReturnLayout>& returns = {});
  Result<TaskHooks*> task_hooks();
  Result<void> attach(const ir::Program& program, const TaskHook& site);
  Result<void> attach(const TaskHooks::CallHandler& handler);

 private:
  CallEngine(ir::PredicateSet& predicates, RunningKernel& kernel)
      : kernel_(kernel), predicates_(predicates) {}

  void mark_lower_bounds(Profile& profile) const;

  RunningKernel& kernel_;
  ir::PredicateSet& predicates_;
  KernelSignatures signatures_{kernel_};
  Lazy<TaskHooks> task_hooks_;
  Maps maps_;
  std::map<std::pair<Hook, std::string>, Loaded> loaded_;
  std::deque<Loaded> of_system_calls_;
  std::unique_ptr<Gate> gate_;
  std::unique_ptr<RecordRing> records_;
  CallTables tables_;
  FiberStacks fibers_;
  std::optional<UprobeMeter> meter_;
  std::vector<CountedFunction> functions_;
  std::set<uint32_t> withdrawn_;
  uint32_t free_counters_ = 0;
  RunFacts facts_;
  Attachments attachments_{kernel_.pmus()};
};

}  // namespace sonde::bpf
