// One live run that counts the call stacks of what its probes select.
#pragma once

#include "capture/calls/call_recorder.h"
#include "model/stacks/frame_names.h"

namespace sonde {

struct CallersRequest {
  Launch launch;
  CallRequest calls;  // Its probes, tests and scope. A test's one value to show is the weight.
  std::string weight;
  FrameDetail detail;
  std::optional<Seconds> duration;
};

struct CallersRun {
  Stacks stacks;
  std::vector<std::string> errors;  // As CallRecorder's.
  bool has_match = true;
  std::optional<Child> running;  // The command, if the run was stopped first.
  int status = 0;
};

// A weight that only the call's end knows.
constexpr std::string_view kResultWeight = "retval";

Result<CallersRun> run_callers(CallersRequest request, RunningKernel& kernel, StopSignals& signals);

}  // namespace sonde
