// One recording of ftrace's buffers.
#pragma once

#include "capture/live_run.h"
#include "engine/ftrace/instance.h"
#include "kernel/running_kernel.h"
#include "model/events/page_recording.h"
#include "model/losses.h"

namespace sonde {

struct FtraceRequest {
  Launch launch;
  ftrace::Settings settings;
  // With neither of these two, the whole system is recorded.
  bool follows_command = false;
  std::vector<pid_t> threads;
  bool keeps_types = false;
  std::optional<Seconds> duration;
  std::function<void()> when_ready;
};

struct FtraceRun {
  uint64_t events = 0;
  Losses losses;
  std::vector<std::string> notes, errors;
  RunEnding ending;
};

Result<FtraceRun> run_ftrace(const FtraceRequest& request, PageSink& sink, RunningKernel& kernel,
                             StopSignals& signals);

// The formats of the tracers' own records.
Result<std::vector<std::string>> tracer_formats(const Tracefs& tracefs);

}  // namespace sonde
