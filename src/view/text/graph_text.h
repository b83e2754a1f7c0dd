#pragma once

#include <memory>

#include "base/files/sink.h"
#include "model/graph/graph.h"

namespace sonde {

// Nested calls with their durations. A thread's lines are kept together under its name, as far as they can
// be.
std::unique_ptr<GraphSink> graph_text(Sink& out);

}  // namespace sonde
