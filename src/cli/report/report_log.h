// `sonde report` for trace.dat and for saved text.
#pragma once

#include "cli/output/profile_output.h"
#include "cli/report/report_input.h"
#include "cli/report/sample_options.h"
#include "view/text/log_text.h"

namespace sonde {

// trace-cmd report's options.
struct LogOptions {
  // -F and -v go among -e and --filter.
  void add_to(Options& options, std::vector<Options::Given>& selections);
  // The first that was given. Empty if none was.
  std::string first_given(const std::vector<Options::Given>& selections) const;

  LogLayout layout;
  bool statistics = false;
  bool summary = false;
  bool is_compatible = false;
  bool by_formats_only = false;
};

struct LogReport {
  const LogOptions& options;
  const SampleOptions& shared;  // For --kallsyms, and those that select events.
  ProfileOutput& output;
};

// Yields the exit status. Both yield nothing if the file is no trace of ftrace's.
Result<std::optional<int>> report_trace(const ReportInput& input, const LogReport& report);
Result<std::optional<Profile>> profile_of_trace(const ReportInput& input, const LogReport& report);

}  // namespace sonde
