#include "cli/report/report_diff.h"

#include <unistd.h>

#include "base/progress.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/output/destination.h"
#include "cli/report/report_samples.h"
#include "format/csv/comparison.h"
#include "format/json/comparison.h"
#include "view/flame_svg.h"
#include "view/page.h"
#include "view/text/comparison_text.h"

namespace sonde {
namespace {

struct DiffOptions {
  std::string format;
  SortKey key = SortKey::self;

  bool is_picture() const { return format == "html" || format == "svg"; }
};

Result<DiffOptions> read_options(const std::vector<std::string>& files, const LogReport& report) {
  if (files.size() != 2)
    return error("--diff compares two files, the old and the new, and {} given",
                 files.size() == 1 ? "one was" : fmt::format("{} were", files.size()));
  const ProfileOutput& output = report.output;
  const SampleOptions& shared = report.shared;
  const LogOptions& log = report.options;
  const std::pair<std::string, bool> others[] = {{shared.first_given(SampleOptions::Group::table), true},
                                                 {"--events", shared.events},
                                                 {"--header", shared.header || shared.header_only},
                                                 {"--ns", shared.nanoseconds},
                                                 {"-t", log.layout.nanoseconds},
                                                 {"-l", log.layout.latency},
                                                 {"-R", log.layout.raw},
                                                 {"--stat", log.statistics},
                                                 {"--tree", output.presentation().tree},
                                                 {"--per-thread", output.per_thread()},
                                                 {"--host", output.host.has_value()}};
  for (const auto& [option, is_given] : others) {
    if (is_given && !option.empty()) return error("{} does not apply to --diff", option);
  }
  const std::vector<std::string> formats{"text", "csv", "json", "html", "svg"};
  DiffOptions shape{output.format_name
                        ? *output.format_name
                        : TRY(format_by_extension(output.path.value_or(""), formats, "a comparison"))};
  if (std::ranges::count(formats, shape.format) == 0)
    return error("a comparison cannot be written as {}; use one of {}", shape.format, listed(formats));
  if (shape.is_picture() && (output.sort_name || output.limit()))
    return error("{} does not apply to {} output, which holds every call path",
                 output.sort_name ? "--sort" : "--limit", shape.format);
  const std::string key = output.sort_name.value_or("self");
  if (key != "self" && key != "total" && key != "calls")
    return error("with --diff, --sort needs one of self, total, calls, not '{}'", printable(key));
  shape.key = key == "self" ? SortKey::self : key == "total" ? SortKey::total : SortKey::calls;
  return shape;
}

Result<ProfileFile> read_profiles(const std::string& path, const LogReport& report) {
  const Progress progress{"reading " + path};
  const ReportInput input = TRY(ReportInput::open(path));
  if (report.output.path && input.is_at(*report.output.path))
    return error("-o would replace {}, which is a file to read", printable(path));
  if (std::optional<Profile> profile = TRY(profile_of_trace(input, report))) {
    if (profile->functions.empty()) return error("{} has no functions to compare", printable(path));
    return ProfileFile{path, {*std::move(profile)}};
  }
  if (const std::string option = report.options.first_given(report.shared.selections); !option.empty())
    return error("{} is for trace.dat and ftrace's text, and {} is neither", option, printable(path));
  if (input.has_samples())
    return ProfileFile{path, as_profiles(TRY(stacks_of_samples(input, report.shared)))};
  SampleOptions others = report.shared;
  others.selections.clear();
  if (const std::string option = others.first_given(SampleOptions::Group::recording); !option.empty())
    return error("{} needs a recording, and {} holds only sums", option, printable(path));
  std::variant<Stacks, Profile> totals = TRY(input.read_totals(report.shared.wanted_events()));
  if (const Stacks* stacks = std::get_if<Stacks>(&totals)) return ProfileFile{path, as_profiles(*stacks)};
  return ProfileFile{path, {std::get<Profile>(std::move(totals))}};
}

Result<void> write(const Comparison& comparison, const DiffOptions& shape, const ProfileOutput& output) {
  constexpr size_t kOtherLines = 8;
  if (shape.format == "svg" && !comparison.flame.has_paths())
    return error(
        "a flame graph needs call paths in both files; .html, .csv, .json and text compare functions");
  if (shape.key == SortKey::calls && comparison.calls.empty() && comparison.measure.name != "calls")
    return error("cannot sort by calls: these files do not both have them");
  const bool has_file = output.path && !output.uses_standard_output();
  const std::optional<Screen> screen =
      has_file || shape.format != "text" ? std::nullopt : screen_of(STDOUT_FILENO);
  const std::unique_ptr<Sink> out = TRY(open_result(output.path, screen));
  const std::vector<FunctionId> all = changed_functions(comparison, shape.key);
  const size_t screenful = screen ? std::max(screen->rows, 2 * kOtherLines) - kOtherLines : 0;
  const size_t limit = output.limit().value_or(screenful);
  const std::span rows = std::span{all}.first(limit == 0 ? all.size() : std::min(limit, all.size()));
  if (shape.format == "text") write_comparison_text(*out, comparison, rows, all.size() - rows.size(), screen);
  if (shape.format == "csv") write_csv(*out, comparison, rows);
  if (shape.format == "json") write_json(*out, comparison, rows);
  if (shape.format == "html") write_page(*out, comparison);
  if (shape.format == "svg") write_flame_svg(*out, comparison);
  TRY(finish_output(*out));
  if (shape.format == "text" && !has_file) return {};
  for (const std::string& caveat : comparison.caveats()) tell_user("Note: " + printable(caveat));
  return {};
}

}  // namespace

int report_difference(const std::vector<std::string>& files, const LogReport& report, bool normalize) {
  const Result<DiffOptions> shape = read_options(files, report);
  if (!shape) return fail(shape.error(), kUsageError);
  return status_of([&]() -> Result<void> {
    ProfileFile old_file = TRY(read_profiles(files[0], report));
    ProfileFile new_file = TRY(read_profiles(files[1], report));
    return write(TRY(compare(std::move(old_file), std::move(new_file), normalize)), *shape, report.output);
  }());
}

}  // namespace sonde
