// ftrace's events and a graph's calls as JSON Lines.
#pragma once

#include <memory>

#include "base/files/sink.h"
#include "model/events/event_log.h"
#include "model/graph/graph.h"

namespace sonde {

void write_json_line(Sink& out, const LoggedEvent& event);
// For what was dropped before the event.
void write_json_gap(Sink& out, const LoggedEvent& event);

// An object for each call, as it ends.
std::unique_ptr<GraphSink> graph_json_lines(Sink& out);

}  // namespace sonde
