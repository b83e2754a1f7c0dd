// Counts or times the calls that a run's probes select, each by the cheapest engine that can see it:
// hooks within the target's processes, and the kernel's probes for all else.
#pragma once

#include <memory>

#include "capture/record_merger.h"
#include "ir/records/predicate_set.h"
#include "ir/records/record_source.h"
#include "kernel/running_kernel.h"
#include "model/profile/profile.h"
#include "probe/syntax.h"

namespace sonde {

enum class EngineChoice { automatic, hooks, uprobes };

struct CallRequest {
  // A probe is bare only for a software event. With no probes, all of a program's functions are selected.
  std::vector<Probe> include;
  std::vector<ir::Predicate> predicates;  // One for each probe, or just one if there are none.
  std::vector<Probe> exclude;
  Scope scope;
  EngineChoice engine = EngineChoice::automatic;
  bool counts_apart = false;  // As in ir::PredicateSet.
  bool paths = false;
  bool times = false;
  bool every_call = false;  // No function is throttled, and none loses its uprobes.
  bool histograms = false;
  bool per_thread = false;
  bool per_cpu = false;
  bool calibrate = true;
  std::optional<uint32_t> max_nodes;
  // With `tracing`, each call is sent as records, to a ring of `ring_bytes` for each engine.
  std::optional<ir::RecordOptions> tracing;
  size_t ring_bytes = 0;
  bool beside_syscalls = false;     // Another engine traces system calls in the same run.
  bool syscalls_by_ptrace = false;  // That engine is to be ptrace, whatever sonde's rights.
};

class CallRecorder : public RingSource {
 public:
  // If the recorder chooses hooks, it has the run's launch preload the agent. The recorder may outlive `run`,
  // which it does not use after stop().
  static Result<std::unique_ptr<CallRecorder>> create(CallRequest request, RunningKernel& kernel,
                                                      LiveRun& run);

  // Yields the calls so far, or after stop(), all of them.
  virtual Result<Profile> profile() = 0;
  // A traced call's record names its schema by an index into these.
  virtual const std::deque<RecordSchema>& schemas() const = 0;

  virtual bool uses_hooks() const = 0;
  // After attach(), this says whether the kernel's probes are in use, or may be later for what cannot be
  // hooked.
  virtual bool may_use_kernel() const = 0;
  // Whether anything that the probe matched is being counted.
  virtual bool has_probed(uint32_t probe) const = 0;
  // Whether, so far, there is anything to record. If there is none after stop(), errors() says why.
  virtual bool has_match() const = 0;
  // After stop(), this has a message for each probe that matched nothing, or whose filter fitted nothing.
  virtual std::vector<std::string> errors() const = 0;
};

}  // namespace sonde
