#pragma once

#include <memory>

#include "base/fd.h"
#include "model/events/event_log.h"

namespace sonde::trace_text_file {

// Yields null if the first megabyte has neither an event nor a tracer's heading. `file` must outlive the log.
Result<std::unique_ptr<EventLog>> open_log(const Fd& file);

}  // namespace sonde::trace_text_file
