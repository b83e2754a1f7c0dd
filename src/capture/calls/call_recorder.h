// Counts or times the calls that a run's probes select, each by the cheapest engine that can see it:
// hooks within a launched command, and the kernel's probes for all else.
#pragma once

#include <memory>

#include "capture/run_loop.h"
#include "ir/records/predicate_set.h"
#include "ir/records/record_source.h"
#include "kernel/running_kernel.h"
#include "model/profile/profile.h"
#include "probe/syntax.h"

namespace sonde {

enum class EngineChoice { automatic, hooks, uprobes };

struct CallRequest {
  std::vector<Probe> include;  // Bare only for a software event. None means all of a program's functions.
  std::vector<ir::Predicate> predicates;  // One for each, or one in all if there are none.
  std::vector<Probe> exclude;
  Scope scope;
  EngineChoice engine = EngineChoice::automatic;
  bool counts_apart = false;  // As in ir::TestSet.
  bool paths = false;
  bool times = false;
  bool every_call = false;  // No function is throttled.
  bool histograms = false;
  bool per_thread = false;
  bool per_cpu = false;
  bool calibrate = true;
  std::optional<uint32_t> max_nodes;
  std::optional<ir::RecordOptions> tracing;  // Each call is then sent as records,
  size_t ring_bytes = 0;                     // to a ring of this size for each engine.
  bool beside_syscalls = false;              // Which another engine traces.
};

class CallRecorder {
 public:
  static Result<std::unique_ptr<CallRecorder>> create(CallRequest request, RunningKernel& kernel);
  CallRecorder() = default;
  CallRecorder(const CallRecorder&) = delete;
  CallRecorder& operator=(const CallRecorder&) = delete;
  virtual ~CallRecorder() = default;

  // In this order. `launch` has no path if there is no command; otherwise `command` is waiting to run it.
  virtual Result<void> prepare(Launch& launch, RunLoop& loop) = 0;
  virtual Result<void> attach(pid_t command) = 0;
  virtual void start() = 0;
  virtual void stop() = 0;

  // So far, or after stop(), in all.
  virtual Result<Profile> profile() = 0;

  // Of a trace. A run may gain an engine, and so a source, at any time.
  virtual std::vector<ir::RecordSource*> sources() const = 0;
  virtual const std::deque<RecordSchema>& schemas() const = 0;

  virtual bool uses_hooks() const = 0;
  // After attach(): now, or later for what cannot be hooked.
  virtual bool may_use_kernel() const = 0;
  // Whether anything that the probe matched is being counted.
  virtual bool has_probed(uint32_t probe) const = 0;
  // Whether, so far, there is anything to record. If there is none after stop(), errors() says why.
  virtual bool has_match() const = 0;
  // After stop(): one for each probe that matched nothing, or whose filter fitted nothing.
  virtual std::vector<std::string> errors() const = 0;
};

}  // namespace sonde
