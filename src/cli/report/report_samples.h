// `sonde report` for samples and for saved stacks. Both functions yield the exit status.
#pragma once

#include "cli/report/report_options.h"

namespace sonde {

int report_samples(const InputFile& input, const ReportOptions& given);
int report_stacks(Stacks& stacks, const ReportOptions& given);

}  // namespace sonde
