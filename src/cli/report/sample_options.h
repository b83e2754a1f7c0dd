// The options of `sonde report` that come from perf report.
#pragma once

#include "cli/options/options.h"
#include "model/stacks/frame_names.h"
#include "recording/selection.h"
#include "view/text/sample_table_text.h"

namespace sonde {

struct SampleOptions {
  void add_to(Options& options);
  // -g takes the next word only if that word is a mode. This gives the default mode to a -g that has none.
  static std::vector<std::string> with_chain_modes(Arguments arguments);

  enum class Group {
    table,         // The options that shape the table.
    recording,     // The options that need each sample, and not only sums.
    only_samples,  // The options that do not apply to a log of events.
  };
  // The name of an option of this group that was given, or an empty string.
  std::string first_given(Group group) const;

  // `sort` is the value of --sort. Without it, the style has no keys.
  Result<SampleTableStyle> style(const std::optional<std::string>& sort) const;
  FrameDetail detail(const SampleTableStyle& style) const;
  // The value of each -e.
  std::vector<std::string> wanted_events() const;
  Result<Selection> selection() const;

  bool stdio = false;
  bool children = false;
  bool no_children = false;
  bool counts = false;
  bool header = false;
  bool header_only = false;
  bool events = false;
  bool nanoseconds = false;
  bool no_inline = false;
  bool source_lines = false;
  std::optional<std::string> chains, percent_limit, kallsyms, symfs, time;
  std::vector<Options::Given> selections;
  std::vector<std::string> comms, dsos, symbols, cpus, pids, tids;
};

// Parses a number from 0 to 100.
Result<double> parse_percent(std::string_view option, std::string_view text);

}  // namespace sonde
