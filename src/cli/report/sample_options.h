// perf report's options.
#pragma once

#include <algorithm>
#include <set>

#include "cli/options/options.h"
#include "model/stacks/frame_names.h"
#include "view/text/sample_table_text.h"

namespace sonde {

struct SampleOptions {
  void add_to(Options& options);
  // -g takes the next word only if that is a mode, so this joins them or gives it one.
  static std::vector<std::string> with_chain_modes(Arguments arguments);
  // The first that was given of those that shape the table, or of those that need each sample, or of those
  // that ftrace's traces have no use for. Empty if none was.
  enum class Group { table, recording, only_samples };
  std::string first_given(Group group) const;

  // `sort` is --sort's. Without it the keys are left empty.
  Result<SampleTableStyle> style(const std::optional<std::string>& sort) const;
  // What each -e names.
  std::vector<std::string> wanted_events() const;
  FrameDetail detail(const SampleTableStyle& style) const;

  // Each end is in nanoseconds or, where `in_percent`, a share of the recording.
  struct TimeRanges {
    std::vector<std::pair<double, double>> ranges;
    bool in_percent = false;

    void settle(uint64_t first_ns, uint64_t length_ns);  // Turns shares into nanoseconds.
    bool include(uint64_t time_ns) const;
  };
  Result<TimeRanges> time_ranges() const;

  // What --cpu, --pid and --tid name, in order. An empty list takes all.
  struct Places {
    std::vector<int> cpus, pids, tids;

    static bool has(const std::vector<int>& list, int number) {
      return list.empty() || std::ranges::binary_search(list, number);
    }
  };
  Result<Places> places() const;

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

// A number from 0 to 100.
Result<double> parse_percent(std::string_view option, std::string_view text);

}  // namespace sonde
