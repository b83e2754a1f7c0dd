#include "cli/output/profile_output.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/files/output_file.h"
#include "base/progress.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/output/destination.h"
#include "format/csv/csv.h"
#include "format/folded/folded.h"
#include "format/json/json.h"
#include "format/pprof/pprof.h"
#include "model/rows/total_rows.h"
#include "view/flame_svg.h"
#include "view/page.h"
#include "view/text/profile_text.h"
#include "view/text/remarks.h"

namespace sonde {
namespace {

// In the order of Format and SortKey.
std::vector<std::string> format_names() {
  return {"text", "csv", "json", "folded", "pprof", "html", "svg", "parquet"};
}
std::vector<std::string> sort_names() { return {"calls", "total", "self", "mean", "max"}; }

template <typename Enum>
Enum enum_named(const std::vector<std::string>& names, const std::string& name) {
  return static_cast<Enum>(std::ranges::find(names, name) - names.begin());
}

}  // namespace

void ProfileOutput::add_options(Options& options) {
  options.choice("--sort", "KEY", sort_names(), sort_name, "Largest first by this; by default, self");
  add_view_options(options);
  options.text("-o,--output", "FILE", path,
               "Write to FILE (.html, .svg, .pb.gz, .folded, .csv, .json, .parquet, or else text); - is "
               "standard output");
  options.choice("--format", "FORMAT", format_names(), format_name, "Override the extension");
  add_host_option(options, host);
}

std::string ProfileOutput::format() const { return format_names()[static_cast<size_t>(format_)]; }

void ProfileOutput::add_view_options(Options& options) {
  options.count("--limit", limit_, 0, UINT32_MAX,
                "Show N rows, or all for 0; by default, a screenful on a terminal");
  options.flag("--tree", presentation_.tree, "Show call paths");
  options.flag("--per-thread", per_thread_, "Show each thread apart");
}

Result<void> ProfileOutput::check_options() {
  if (format_name == "jsonl") return error("a profile cannot be written as JSON Lines; use json");
  if (format_name && std::ranges::count(format_names(), *format_name) == 0)
    return error("a profile cannot be written as {}; use one of {}", *format_name, listed(format_names()));
  if (sort_name && std::ranges::count(sort_names(), *sort_name) == 0)
    return error("--sort needs one of calls, total, self, mean, max, not '{}'", *sort_name);
  format_ = enum_named<Format>(
      format_names(),
      format_name ? *format_name : TRY(format_by_extension(path.value_or(""), format_names(), "a profile")));
  if (sort_name) presentation_.sort = enum_named<SortKey>(sort_names(), *sort_name);
  presentation_.limit = limit_;
  TRY(check_host_option(host, format(), path));
  const bool has_rows = format_ == Format::text || format_ == Format::csv || format_ == Format::json ||
                        (format_ == Format::parquet && !presentation_.tree);
  if (!has_rows && (sort_name || limit_))
    return error("{} does not apply to {} output, which holds every call path",
                 sort_name ? "--sort" : "--limit", format());
  if (presentation_.tree && format_ == Format::csv)
    return error("CSV has no place for --tree; use .json, .folded or .pb.gz");
  if (presentation_.tree && format_ == Format::text && presentation_.sort == SortKey::max) {
    return error(
        "--sort max does not apply to --tree: the longest call is kept for each function, not for each path");
  }
  return {};
}

Result<void> ProfileOutput::check_figures(const RunFacts& run) const {
  if (const std::optional<SortKey> key = presentation_.sort) {
    const bool known = *key == SortKey::calls  ? run.has_calls
                       : *key == SortKey::mean ? run.has_calls && run.has_times
                       : *key == SortKey::max  ? run.has_max
                                               : run.has_times;
    if (!known)
      return error("cannot sort by {}: {}", sort_name.value_or(""),
                   run.has_times ? "the profile does not have it" : "--calls-only measures no time");
  }
  if (run.has_histograms && format_ != Format::text && format_ != Format::json)
    return error("{} output has no place for --histogram; use text or .json", format());
  if (needs_paths() && !run.has_paths)
    return error("the profile has no call paths; record it with --tree, or without --calls-only");
  if (per_thread_ && !run.per_thread)
    return error("the profile does not keep threads apart; record it with --per-thread");
  return {};
}

Result<void> ProfileOutput::open(int default_stream, const std::optional<std::string>& recorded_host) {
  constexpr unsigned kRecordingMode = 0600;
  constexpr unsigned kReportMode = 0666;
  if (format_ == Format::parquet) {
    rows_ = TRY(open_rows(
        {format(), path, host, recorded_host.value_or(""), !recorded_host, kReportMode, default_stream}));
    return {};
  }
  if (path && *path != "-") {
    sink_ = TRY(create_output_file(*path, format_ == Format::pprof ? kRecordingMode : kReportMode));
    return {};
  }
  stream_ = path ? STDOUT_FILENO : default_stream;
  if (format_ == Format::pprof && screen_of(stream_))
    return error("pprof output is binary; give -o FILE.pb.gz, or redirect it");
  sink_ = stream_sink(stream_);
  return {};
}

Result<void> ProfileOutput::write(const Profile& profile, Paging paging,
                                  const std::function<void(Sink&)>& preface) {
  const std::optional<Screen> screen = screen_of(stream_);
  if (screen && paging == Paging::allowed && format_ == Format::text) sink_ = paging_sink(stream_, *screen);
  const bool has_figures = !preface || !profile.functions.empty();
  const Progress progress{"writing the result"};
  RunFacts run = profile.run;
  switch (format_) {
    case Format::text:
      if (preface) preface(*sink_);
      if (preface && has_figures) sink_->write("\n");
      if (has_figures) write_profile_text(*sink_, profile, presentation_, screen);
      break;
    case Format::csv: write_csv(*sink_, profile, presentation_); break;
    case Format::json: write_json(*sink_, profile, presentation_); break;
    case Format::folded: write_folded(*sink_, profile); break;
    case Format::pprof: TRY(write_pprof(*sink_, profile)); break;
    case Format::html: write_page(*sink_, {profile.run, {&profile, 1}}); break;
    case Format::svg: write_flame_svg(*sink_, profile); break;
    case Format::parquet: add_profile_rows(*rows_, profile, presentation_); break;
  }
  TRY(rows_ ? finish_rows(*std::exchange(rows_, nullptr), run)
            : finish_output(*std::exchange(sink_, nullptr)));
  const bool shown = format_ == Format::text && stream_ >= 0 && has_figures;
  if (shown || (stream_ == STDERR_FILENO && format_ != Format::csv && format_ != Format::folded)) return {};
  for (const Remark& caveat : caveats(run.losses, run.notes)) tell_user(caveat.text);
  if (!profile.run.skipped.empty() && (format_ == Format::csv || format_ == Format::folded)) {
    tell_user(fmt::format("Note: {} skipped, as unsafe to probe; text and JSON output list them",
                          counted(profile.run.skipped.size(), "function")));
  }
  return {};
}

}  // namespace sonde
