// `sonde report --diff OLD NEW`.
#pragma once

#include "cli/report/report_options.h"

namespace sonde {

// Yields the exit status.
int report_difference(const std::vector<std::string>& files, const ReportOptions& report, bool normalize);

}  // namespace sonde
