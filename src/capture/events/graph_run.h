// One live graph: by function_graph for the kernel, and by a trace's engines for programs and for arguments
// that function_graph cannot get.
#pragma once

#include "capture/events/trace_run.h"
#include "model/graph/graph_selector.h"

namespace sonde {

struct GraphRequest {
  Launch launch;
  Scope scope;
  // Each function is spelled as a kernel or a user probe. The roots are all of one kind.
  std::vector<Probe> roots, only, never;
  GraphLimits limits;
  EngineChoice engine = EngineChoice::automatic;
  bool with_values = false;
  bool into_kernel = false;
  std::optional<uint64_t> buffer_megabytes;
  std::optional<Seconds> duration;
};

// `output` is what the sink writes to, if it writes as it goes. The run ends when that fails.
Result<TraceRun> run_graph(const GraphRequest& request, GraphSink& sink, Sink& output, RunningKernel& kernel,
                           StopSignals& signals);

}  // namespace sonde
