#include "cli/output/formats.h"

#include <algorithm>
#include <filesystem>

#include "format/csv/comparison.h"
#include "format/csv/csv.h"
#include "format/folded/folded.h"
#include "format/json/comparison.h"
#include "format/json/json.h"
#include "format/json/stacks.h"
#include "format/parquet/writer.h"
#include "format/perfetto/timeline.h"
#include "format/pprof/pprof.h"
#include "view/event_page.h"
#include "view/flame_svg.h"
#include "view/page.h"

namespace sonde {
namespace {

// Leaves one set of stacks for each event that has any, or else a single empty set.
void keep_events_with_stacks(Stacks& stacks) {
  merge_kinds_of_core(stacks);
  std::erase_if(stacks.sets,
                [&](const StackSet& set) { return stacks.sets.size() > 1 && set.stacks().empty(); });
  if (stacks.sets.empty()) stacks.sets.emplace_back();
}

}  // namespace

// Text depends on the screen and on each command's options, so the commands write it themselves. They also
// write what goes out a line at a time: events and samples as JSON Lines, and counts as CSV or JSON.
std::span<const OutputFormat> output_formats() {
  using enum OutputFormat::Kind;
  using enum OutputFormat::Trait;
  using Rows = Result<std::unique_ptr<RowSink>>;
  using Functions = std::span<const FunctionId>;
  static constexpr OutputFormat kFormats[] = {
      {.name = "text",
       .takes = kProfile | kStacks | kSamples | kEvents | kCounts | kComparison,
       .traits = kLines | kTable},

      {.name = "csv",
       .extension = ".csv",
       .takes = kProfile | kCounts | kComparison,
       .traits = kLines | kTable,
       .write_profile = [](Sink& out, const Profile& profile, const Presentation& shown) -> Result<void> {
         write_csv(out, profile, shown);
         return {};
       },
       .write_comparison = write_csv},

      {.name = "json",
       .extension = ".json",
       .takes = kProfile | kStacks | kCounts | kComparison,
       .traits = kTable,
       .write_profile = [](Sink& out, const Profile& profile, const Presentation& shown) -> Result<void> {
         write_json(out, profile, shown);
         return {};
       },
       .write_stacks = [](Sink& out, Stacks& stacks) { write_stacks_json(out, stacks); },
       .write_comparison = write_json},

      {.name = "jsonl", .extension = ".jsonl", .takes = kSamples | kEvents | kCounts, .traits = kLines},

      {.name = "folded",
       .extension = ".folded",
       .takes = kProfile | kStacks,
       .traits = kLines | kNeedsPaths,
       .write_profile = [](Sink& out, const Profile& profile, const Presentation&) -> Result<void> {
         write_folded(out, profile);
         return {};
       }},

      {.name = "pprof",
       .extension = ".pb.gz",
       .takes = kProfile | kStacks,
       .traits = kBinary | kPrivate,
       .write_profile = [](Sink& out, const Profile& profile,
                           const Presentation&) { return write_pprof(out, profile); }},

      {.name = "html",
       .extension = ".html",
       .other_extension = ".htm",
       .takes = kProfile | kStacks | kEvents | kCounts | kComparison,
       .traits = kOverTime,
       .write_profile = [](Sink& out, const Profile& profile, const Presentation&) -> Result<void> {
         write_page(out, {profile.run, {&profile, 1}});
         return {};
       },
       .write_stacks =
           [](Sink& out, Stacks& stacks) {
             keep_events_with_stacks(stacks);
             write_page(out, {stacks.run, as_profiles(stacks)});
           },
       .write_comparison = [](Sink& out, const Comparison& both, Functions) { write_page(out, both); },
       .open_rows = [](std::unique_ptr<Sink> out, const std::string&, bool) -> Rows {
         return open_event_page(std::move(out));
       }},

      {.name = "svg",
       .extension = ".svg",
       .takes = kProfile | kStacks | kComparison,
       .traits = kNeedsPaths,
       .write_profile = [](Sink& out, const Profile& profile, const Presentation&) -> Result<void> {
         write_flame_svg(out, profile);
         return {};
       },
       .write_comparison = [](Sink& out, const Comparison& both, Functions) { write_flame_svg(out, both); }},

      {.name = "pftrace",
       .extension = ".pftrace",
       .takes = kSamples | kEvents | kCounts,
       .traits = kBinary | kOverTime,
       .open_rows = [](std::unique_ptr<Sink> out, const std::string&, bool) -> Rows {
         return perfetto::open_timeline(std::move(out));
       }},

      {.name = "parquet",
       .extension = ".parquet",
       .takes = kProfile | kStacks | kSamples | kEvents | kCounts,
       .traits = kBinary | kTable,
       .open_rows = [](std::unique_ptr<Sink> out, const std::string& path, bool is_live) -> Rows {
         const std::filesystem::path folder = std::filesystem::path{path}.parent_path() / ".";
         return parquet_file::open_file(std::move(out), {is_live, folder});
       }},
  };
  return kFormats;
}

const OutputFormat& format_named(std::string_view name) {
  const auto found = std::ranges::find(output_formats(), name, &OutputFormat::name);
  INVARIANT(found != output_formats().end());
  return *found;
}

std::vector<std::string> format_names(OutputFormat::Kind kind) {
  std::vector<std::string> names;
  for (const OutputFormat& format : output_formats()) {
    if ((format.takes & kind) != 0) names.emplace_back(format.name);
  }
  return names;
}

std::vector<std::string> with_row_formats(std::vector<std::string> names) {
  for (const OutputFormat& format : output_formats()) {
    if (format.open_rows != nullptr && std::ranges::count(names, format.name) == 0)
      names.emplace_back(format.name);
  }
  return names;
}

std::vector<std::string> all_format_names() {
  std::vector<std::string> names;
  for (const OutputFormat& format : output_formats()) {
    if (format.open_rows == nullptr) names.emplace_back(format.name);
  }
  return with_row_formats(std::move(names));
}

bool is_row_format(std::string_view name) { return std::ranges::count(with_row_formats({}), name) > 0; }

Result<void> write_stacks_as(const OutputFormat& format, Sink& out, Stacks& stacks) {
  if (format.write_stacks != nullptr) {
    format.write_stacks(out, stacks);
    return {};
  }
  keep_events_with_stacks(stacks);
  if (stacks.sets.size() > 1)
    stacks.run.notes.push_back(fmt::format("this format holds one event, and has {}; --event picks another",
                                           stacks.sets.front().event));
  return format.write_profile(out, as_profile(stacks, stacks.sets.front()), {});
}

}  // namespace sonde
