// One live recording: samples from perf events, and from calls that the kernel's probes see.
#pragma once

#include "capture/calls/call_recorder.h"
#include "capture/samples/sampled_events.h"

namespace sonde {

struct RecordRequest {
  Launch launch;
  std::vector<std::pair<Probe, std::string>> events;  // Counters and tracepoints, each with its filter.
  CallRequest calls;  // The other probes and their predicates, and the run's scope.
  SamplingOptions sampling;
  std::optional<size_t> ring_pages;
  std::optional<Seconds> duration;
  bool keeps_code = true;  // Copies of the sampled files go to perf's cache.
};

struct RecordRun {
  uint64_t samples = 0;
  RunFacts facts;
  std::vector<std::string> errors;  // Those of CallRecorder::errors(), and a failure to write.
  RunEnding ending;
};

Result<RecordRun> run_record(RecordRequest request, RecordingSink& sink, RunningKernel& kernel,
                             StopSignals& signals);

}  // namespace sonde
