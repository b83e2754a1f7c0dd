// The formats that sonde writes. formats.cc has the table, with a row for each.
//
// A new format seldom needs a writer for each kind of result. Every kind but a comparison can be turned into
// rows, so a RowSink serves them all; and stacks can be turned into a profile.
#pragma once

#include <memory>
#include <span>

#include "base/files/sink.h"
#include "model/profile/comparison.h"
#include "model/profile/presentation.h"
#include "model/rows/row.h"
#include "model/stacks/stacks.h"

namespace sonde {

struct OutputFormat {
  // The kinds of result.
  enum Kind : unsigned {
    kProfile = 1 << 0,     // Calls and times, by function or by call path.
    kStacks = 1 << 1,      // Distinct stacks with their counts.
    kSamples = 1 << 2,     // Each sample of a recording.
    kEvents = 1 << 3,      // Each event of a trace, a graph or a log.
    kCounts = 1 << 4,      // The tables of `stat`.
    kComparison = 1 << 5,  // The result of `report --diff`.
  };
  // What decides which options apply to a format, and where it may be written.
  enum Trait : unsigned {
    kBinary = 1 << 0,      // It is not written to a terminal.
    kPrivate = 1 << 1,     // Only its owner may read a file of a profile or of stacks.
    kLines = 1 << 2,       // It is lines, and not one document, so messages may follow it on standard error.
    kTable = 1 << 3,       // It has a row for each function, so --sort and --limit apply.
    kNeedsPaths = 1 << 4,  // It shows nothing but call paths.
    kOverTime = 1 << 5,    // It draws rows along a time axis, so counts need intervals.
  };

  std::string_view name;       // The value of --format.
  std::string_view extension;  // Empty for text, which any unknown extension stands for.
  std::string_view other_extension;
  unsigned takes = 0;
  unsigned traits = 0;

  // A kind that the format takes goes to its own writer if there is one. Otherwise stacks go to
  // `write_profile`, and whatever is left goes to `open_rows`. A comparison always needs its own writer.
  Result<void> (*write_profile)(Sink&, const Profile&, const Presentation&) = nullptr;
  void (*write_stacks)(Sink&, Stacks&) = nullptr;
  void (*write_comparison)(Sink&, const Comparison&, std::span<const FunctionId> rows) = nullptr;
  // A format that has this must take kEvents. `path` is empty or "-" for a stream.
  Result<std::unique_ptr<RowSink>> (*open_rows)(std::unique_ptr<Sink>, const std::string& path,
                                                bool is_live) = nullptr;

  bool is(Trait trait) const { return (traits & trait) != 0; }
  bool is_text() const { return name == "text"; }
};

std::span<const OutputFormat> output_formats();
// The name must be in the table.
const OutputFormat& format_named(std::string_view name);

// The names of the formats that take this kind of result. The first is "text".
std::vector<std::string> format_names(OutputFormat::Kind kind);
// Yields `names`, and after them those of the other formats that take rows.
std::vector<std::string> with_row_formats(std::vector<std::string> names);
std::vector<std::string> all_format_names();
bool is_row_format(std::string_view name);

// Writes with `write_stacks`, or else writes the first event that has stacks with `write_profile`.
Result<void> write_stacks_as(const OutputFormat& format, Sink& out, Stacks& stacks);

}  // namespace sonde
