// A trace as JSON Lines: an object for each event, once it is whole.
#pragma once

#include <memory>

#include "base/files/sink.h"
#include "model/events/event.h"

namespace sonde {

// The events must keep their types. `unix_offset_ns` is added to their monotonic times.
std::unique_ptr<EventSink> trace_json_lines(Sink& out, int64_t unix_offset_ns);

}  // namespace sonde
