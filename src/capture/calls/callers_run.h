// One live run that counts the call stacks of what its probes select.
#pragma once

#include "capture/calls/call_recorder.h"
#include "model/stacks/frame_names.h"

namespace sonde {

struct CallersRequest {
  Launch launch;
  CallRequest calls;  // The one value that each predicate shows is the weight.
  std::string weight;
  FrameDetail detail;
  std::optional<Seconds> duration;
};

struct CallersRun {
  Stacks stacks;
  std::vector<std::string> errors;  // As from CallRecorder::errors().
  bool has_match = true;
  RunEnding ending;
};

// This weight is known only when the call returns.
constexpr std::string_view kResultWeight = "retval";

Result<CallersRun> run_callers(CallersRequest request, RunningKernel& kernel, StopSignals& signals);

}  // namespace sonde
