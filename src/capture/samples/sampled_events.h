// The perf events that a recording's probes stand for.
#pragma once

#include "engine/perf/sampler.h"
#include "kernel/running_kernel.h"
#include "model/recording.h"
#include "probe/syntax.h"

namespace sonde {

struct SamplingOptions {
  enum class Chains { none, frame_pointers, unwound };

  Chains chains = Chains::none;
  uint32_t stack_bytes = 32 << 10;  // How much of each stack the kernel copies for unwinding.
  bool extends_copies = true;       // A handler adds what that copy lacks, where sonde may use BPF.
  std::optional<uint64_t> frequency;
  std::optional<uint64_t> period;
  bool raw = false;
};

class SampledEvents {
 public:
  SampledEvents(const SamplingOptions& options, RunningKernel& kernel) : options_(options), kernel_(kernel) {}

  // Adds a counter or tracepoints. The filter is in the kernel's own syntax.
  Result<void> add(const Probe& probe, const std::string& filter);
  // Adds cycles, or without hardware counters the CPU's clock.
  Result<void> add_default();
  // These attributes describe the samples that sonde makes of calls.
  perf_event_attr attributes_for_calls() const;

  std::vector<perf::SampledCounter> counters;
  RecordingFacts facts;  // The tracepoints' formats.
  std::vector<std::string> notes;

 private:
  Result<void> add_one(const Probe& probe, std::string name, perf_event_attr attributes);
  void set_rate(perf_event_attr& attributes);

  SamplingOptions options_;
  RunningKernel& kernel_;
};

}  // namespace sonde
