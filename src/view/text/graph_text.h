#pragma once

#include <memory>

#include "base/files/sink.h"
#include "model/graph/graph.h"

namespace sonde {

// Prints nested calls with their durations. A thread's lines stay together under its name, if possible.
std::unique_ptr<GraphSink> graph_text(Sink& out);

}  // namespace sonde
