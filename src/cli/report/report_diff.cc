#include "cli/report/report_diff.h"

#include <unistd.h>

#include "base/progress.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/output/destination.h"
#include "recording/log_reader.h"
#include "recording/sample_reader.h"
#include "view/text/comparison_text.h"

namespace sonde {
namespace {

struct DiffOptions {
  const OutputFormat* format;
  SortKey key = SortKey::self;
};

Result<DiffOptions> read_options(const std::vector<std::string>& files, const ReportOptions& report) {
  if (files.size() != 2)
    return error("--diff compares two files, the old and the new, and {} given",
                 files.size() == 1 ? "one was" : fmt::format("{} were", files.size()));
  const ProfileOutput& output = report.output;
  const SampleOptions& shared = report.samples;
  const LogOptions& log = report.log;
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
  const OutputFormat& format = *TRY(choose_format(output.format_name, output.path,
                                                  format_names(OutputFormat::kComparison), "a comparison"));
  if (!format.is(OutputFormat::kTable) && (output.sort_name || output.limit()))
    return error("{} does not apply to {} output, which holds every call path",
                 output.sort_name ? "--sort" : "--limit", format.name);
  const std::string key = output.sort_name.value_or("self");
  if (key == "self") return DiffOptions{&format, SortKey::self};
  if (key == "total") return DiffOptions{&format, SortKey::total};
  if (key == "calls") return DiffOptions{&format, SortKey::calls};
  return error("with --diff, --sort needs one of self, total, calls, not '{}'", printable(key));
}

Result<Profile> profile_of_log(LogReader& log, const ReportOptions& report) {
  auto [selection, rules] = TRY(report.selection_of_log(log.input()));
  TRY(log.select(std::move(selection), std::move(rules)));
  LogSummary summary{log.facts(), false, false};
  TRY(log.add_to(summary));
  TRY(log.rules().check());
  return summary.take_profile();
}

Result<Stacks> stacks_of_samples(const InputFile& input, const ReportOptions& report) {
  Selection selection = TRY(report.samples.selection());
  SampleReader reader = TRY(SampleReader::open(input, report.reading(), std::move(selection)));
  std::vector<SampleKey> no_keys;
  Stacks stacks = TRY(reader.stacks(no_keys, false));
  merge_kinds_of_core(stacks);
  return stacks;
}

Result<ProfileFile> read_profiles(const std::string& path, const ReportOptions& report) {
  const Progress progress{"reading " + path};
  const InputFile input = TRY(InputFile::open(path, tell_user));
  if (report.output.path && input.is_at(*report.output.path))
    return error("-o would replace {}, which is a file to read", printable(path));
  if (std::optional<LogReader> log = TRY(LogReader::open(input, report.reading()))) {
    Profile profile = TRY(profile_of_log(*log, report));
    if (profile.functions.empty()) return error("{} has no functions to compare", printable(path));
    return ProfileFile{path, {std::move(profile)}};
  }
  if (const std::string option = report.log.first_given(report.samples.selections); !option.empty())
    return error("{} is for trace.dat and ftrace's text, and {} is neither", option, printable(path));
  if (holds_samples(input)) return ProfileFile{path, as_profiles(TRY(stacks_of_samples(input, report)))};
  SampleOptions others = report.samples;
  others.selections.clear();
  if (const std::string option = others.first_given(SampleOptions::Group::recording); !option.empty())
    return error("{} needs a recording, and {} holds only sums", option, printable(path));
  SavedTotals totals = TRY(read_totals(input, report.reading()));
  if (const Stacks* stacks = std::get_if<Stacks>(&totals)) return ProfileFile{path, as_profiles(*stacks)};
  return ProfileFile{path, {std::get<Profile>(std::move(totals))}};
}

Result<void> write(const Comparison& comparison, const DiffOptions& diff, const ProfileOutput& output) {
  constexpr size_t kOtherLines = 8;
  const OutputFormat& format = *diff.format;
  if (format.is(OutputFormat::kNeedsPaths) && !comparison.flame.has_paths())
    return error(
        "a flame graph needs call paths in both files; .html, .csv, .json and text compare functions");
  if (diff.key == SortKey::calls && comparison.calls.empty() && comparison.measure.name != "calls")
    return error("cannot sort by calls: these files do not both have them");
  const bool has_file = output.path && !output.uses_standard_output();
  const std::optional<Screen> screen =
      has_file || !format.is_text() ? std::nullopt : screen_of(STDOUT_FILENO);
  const std::unique_ptr<Sink> out = TRY(open_result(output.path, screen));
  const std::vector<FunctionId> all = changed_functions(comparison, diff.key);
  const size_t screenful = screen ? std::max(screen->rows, 2 * kOtherLines) - kOtherLines : 0;
  const size_t limit = output.limit().value_or(screenful);
  const std::span rows = std::span{all}.first(limit == 0 ? all.size() : std::min(limit, all.size()));
  if (format.is_text()) {
    write_comparison_text(*out, comparison, rows, all.size() - rows.size(), screen);
  } else {
    format.write_comparison(*out, comparison, rows);
  }
  TRY(finish_output(*out));
  if (format.is_text() && !has_file) return {};
  for (const std::string& caveat : comparison.caveats()) tell_user("Note: " + printable(caveat));
  return {};
}

}  // namespace

int report_difference(const std::vector<std::string>& files, const ReportOptions& report, bool normalize) {
  const Result<DiffOptions> diff = read_options(files, report);
  if (!diff) return fail(diff.error(), kUsageError);
  return status_of([&]() -> Result<void> {
    ProfileFile old_file = TRY(read_profiles(files[0], report));
    ProfileFile new_file = TRY(read_profiles(files[1], report));
    return write(TRY(compare(std::move(old_file), std::move(new_file), normalize)), *diff, report.output);
  }());
}

}  // namespace sonde
