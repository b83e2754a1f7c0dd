// One live trace: picks the engines, and merges their records by time.
#pragma once

#include "base/files/sink.h"
#include "capture/calls/call_recorder.h"
#include "capture/events/event_assembler.h"

namespace sonde {

struct TraceRequest {
  Launch launch;
  // Functions, tracepoints and markers, if it has any probe. Its scope, record options and ring's size are
  // the run's.
  CallRequest calls;
  bool has_syscalls = false;  // And so signals and threads' ends, even if no call is selected.
  std::vector<Probe> syscalls;
  std::vector<ir::Predicate> syscall_predicates;
  std::vector<Probe> excluded_syscalls;
  bool shares_output = false;  // Its lines go where the target's own may.
  bool wants_ptrace = false;
  bool has_stacks = false;
  EventOptions events;
  std::optional<Seconds> duration;
};

struct TraceRun {
  RunFacts facts;
  std::vector<std::string> errors;  // As CallRecorder's.
  bool has_match = true;            // Without one, the output has not been flushed.
  // It may still be running. The trace has let go of it.
  std::optional<Child> command;
  bool was_stopped = false;  // By a signal or the duration.
};

// `output` is what the sink writes to. The run ends when that fails. `tell` takes what cannot wait for the
// end.
Result<TraceRun> run_trace(const TraceRequest& request, EventSink& sink, Sink& output, RunningKernel& kernel,
                           StopSignals& signals, const std::function<void(std::string_view)>& tell);

}  // namespace sonde
