// `sonde report` for perf.data, the text of perf script, and saved stacks.
#pragma once

#include "cli/output/stack_output.h"
#include "cli/report/report_input.h"
#include "cli/report/sample_options.h"

namespace sonde {

struct SampleReport {
  const SampleOptions& options;
  SampleTableStyle style;
  StackOutput output;
};

Result<void> report_samples(const ReportInput& input, SampleReport& report);
Result<Stacks> stacks_of_samples(const ReportInput& input, const SampleOptions& options);
Result<void> report_stacks(Stacks& stacks, SampleReport& report);

}  // namespace sonde
