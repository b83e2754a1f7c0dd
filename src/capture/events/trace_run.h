// One live trace: picks the engines, and merges their records by time.
#pragma once

#include "base/files/sink.h"
#include "capture/calls/call_recorder.h"
#include "capture/events/event_assembler.h"

namespace sonde {

struct TraceRequest {
  Launch launch;
  // `calls` selects the functions, tracepoints and markers, if any. Its scope, record options and ring size
  // hold for system calls too.
  CallRequest calls;
  bool has_syscalls = false;  // Signals and threads' ends come with them, even if no call is selected.
  std::vector<Probe> syscalls;
  std::vector<ir::Predicate> syscall_predicates;
  std::vector<Probe> excluded_syscalls;
  bool shares_output = false;  // The trace's lines may go to the same file as the target's.
  bool wants_ptrace = false;
  bool has_stacks = false;
  EventOptions events;
  std::optional<Seconds> duration;
  LiveSource* extra_source = nullptr;  // It takes each step of the run after the trace's own sources.
};

struct TraceRun {
  RunFacts facts;
  std::vector<std::string> errors;  // As from CallRecorder::errors().
  bool has_match = true;            // If no probe has matched, the output has not been flushed.
  RunEnding ending;
};

// `output` is what the sink writes to. The run ends when that fails. `tell` takes the notes that cannot wait
// for the end.
Result<TraceRun> run_trace(const TraceRequest& request, EventSink& sink, Sink& output, RunningKernel& kernel,
                           StopSignals& signals, const std::function<void(std::string_view)>& tell);

}  // namespace sonde
