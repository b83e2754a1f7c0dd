// Rows as a timeline for Perfetto.
#pragma once

#include <memory>

#include "base/files/sink.h"
#include "model/rows/row.h"

namespace sonde::perfetto {

// Calls are slices on their threads and other events instants. Some tracepoints say more: a system call's two
// make a slice, sched_switch fills a track for each CPU, and cpu_frequency and atrace's markers give counters
// and slices.
std::unique_ptr<RowSink> open_timeline(std::unique_ptr<Sink> out);

}  // namespace sonde::perfetto
