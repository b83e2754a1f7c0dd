// ftrace's events and a graph's calls as JSON Lines.
#pragma once

#include <memory>

#include "base/files/sink.h"
#include "model/events/event_log.h"
#include "model/graph/graph.h"

namespace sonde {

void write_json_line(Sink& out, const LoggedEvent& event);
// Writes a line for the events that were lost just before this one.
void write_json_gap(Sink& out, const LoggedEvent& event);

// The sink writes an object for each call, when the call ends.
std::unique_ptr<GraphSink> graph_json_lines(Sink& out);

}  // namespace sonde
