// Attaches an engine to system calls, kernel functions, tracepoints and software events.
#pragma once

#include "engine/bpf/calls/call_engine.h"
#include "probe/syntax.h"

namespace sonde::bpf {

// The sites in the kernel that a run's probes select, each with the indices of those probes.
class KernelSites {
 public:
  // Probes on user programs are ignored. Fails for a probe that matches nothing.
  static Result<KernelSites> select(std::span<const Probe> include, std::span<const Probe> exclude,
                                    RunningKernel& kernel);

  bool empty() const { return counters() == 0; }
  uint32_t counters() const;
  Result<void> attach(CallEngine& engine) const;

  using Probes = std::vector<uint32_t>;
  struct KernelFunction {
    std::vector<const KernelSymbol*> pieces;
    Probes probes;
    bool named_outright = false;  // Some probe names it without a wildcard.
  };

 private:
  struct Event {
    std::string name;
    std::variant<Tracepoint, perf_event_attr> source;
    Probes probes;
  };

  Result<void> add(const Probe& probe, uint32_t index, RunningKernel& kernel);
  Result<void> remove(const Probe& probe);
  Result<void> attach_syscalls(CallEngine& engine) const;
  Result<void> attach_event(const Event& event, CallEngine& engine) const;

  std::map<const Syscall*, Probes> syscalls_;
  std::map<std::pair<std::string_view, std::string_view>, KernelFunction> functions_;  // By module and name.
  std::vector<Event> events_;
};

Result<void> attach_kernel_functions(std::span<const KernelSites::KernelFunction* const> functions,
                                     CallEngine& engine);

}  // namespace sonde::bpf
