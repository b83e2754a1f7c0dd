// `sonde report` for a log of events, such as a trace.dat.
#pragma once

#include "cli/report/report_options.h"
#include "recording/log_reader.h"

namespace sonde {

// Yields the exit status.
int report_log(LogReader& log, ReportOptions& given);

}  // namespace sonde
