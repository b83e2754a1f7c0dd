// All the options of `sonde report`, and what they ask of the readers in recording/.
#pragma once

#include "cli/output/profile_output.h"
#include "cli/report/sample_options.h"
#include "recording/event_rules.h"
#include "recording/input_formats.h"
#include "view/text/log_text.h"

namespace sonde {

// The options that come from trace-cmd report.
struct LogOptions {
  // -F and -v are added to `selections`, because their order among -e and --filter matters.
  void add_to(Options& options, std::vector<Options::Given>& selections);
  // The name of an option that was given and that applies only to logs, or an empty string.
  std::string first_given(const std::vector<Options::Given>& selections) const;

  LogLayout layout;
  bool statistics = false;
  bool summary = false;
  bool is_compatible = false;
  bool by_formats_only = false;
};

struct ReportOptions {
  ReadOptions reading(const SampleTableStyle& style = {}) const;

  struct OfLog {
    Selection selection;
    EventRules rules;
  };
  // Fails if an option was given that does not apply to this log.
  Result<OfLog> selection_of_log(const InputFile& input) const;

  LogOptions log;
  SampleOptions samples;  // Logs use some of these too, such as --cpu and --time.
  ProfileOutput output;
};

}  // namespace sonde
