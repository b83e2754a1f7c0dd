#include "cli/output/profile_output.h"

#include <unistd.h>

#include <algorithm>

#include "base/progress.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/output/destination.h"
#include "model/rows/total_rows.h"
#include "view/text/profile_text.h"

namespace sonde {
namespace {

// These are in the order of SortKey.
std::vector<std::string> sort_names() { return {"calls", "total", "self", "mean", "max"}; }

bool has_figure(const RunFacts& run, SortKey key) {
  switch (key) {
    case SortKey::calls: return run.has_calls;
    case SortKey::mean: return run.has_calls && run.has_times;
    case SortKey::max: return run.has_max;
    default: return run.has_times;
  }
}

}  // namespace

void ProfileOutput::add_options(Options& options) {
  options.choice("--sort", "KEY", sort_names(), sort_name, "Largest first by this; by default, self");
  add_view_options(options);
  options.text("-o,--output", "FILE", path,
               "Write to FILE (.html, .svg, .pb.gz, .folded, .csv, .json, .parquet, or else text); - is "
               "standard output");
  options.choice("--format", "FORMAT", format_names(OutputFormat::kProfile), format_name,
                 "Override the extension");
  add_host_option(options, host);
}

std::string ProfileOutput::first_view_option() const {
  if (limit_) return "--limit";
  if (presentation_.tree) return "--tree";
  return per_thread_ ? "--per-thread" : "";
}

void ProfileOutput::add_view_options(Options& options) {
  options.count("--limit", limit_, 0, UINT32_MAX,
                "Show N rows, or all for 0; by default, a screenful on a terminal");
  options.flag("--tree", presentation_.tree, "Show call paths");
  options.flag("--per-thread", per_thread_, "Show each thread apart");
}

Result<void> ProfileOutput::check_options() {
  if (format_name == "jsonl") return error("a profile cannot be written as JSON Lines; use json");
  const Result<const OutputFormat*> chosen =
      choose_format(format_name, path, format_names(OutputFormat::kProfile), "a profile");
  if (!chosen && format_name) return chosen.error();
  if (sort_name) {
    const std::vector<std::string> keys = sort_names();
    const auto key = std::ranges::find(keys, *sort_name);
    if (key == keys.end())
      return error("--sort needs one of calls, total, self, mean, max, not '{}'", *sort_name);
    presentation_.sort = static_cast<SortKey>(key - keys.begin());
  }
  format_ = TRY(chosen);
  presentation_.limit = limit_;
  TRY(check_host_option(host, format_->name, path));
  const bool lists_functions = format_->is(OutputFormat::kTable) && !(has_rows() && presentation_.tree);
  if (!lists_functions && (sort_name || limit_))
    return error("{} does not apply to {} output, which holds every call path",
                 sort_name ? "--sort" : "--limit", format_->name);
  if (presentation_.tree && format_->name == "csv")
    return error("CSV has no place for --tree; use .json, .folded or .pb.gz");
  if (presentation_.tree && is_text() && presentation_.sort == SortKey::max) {
    return error(
        "--sort max does not apply to --tree: the longest call is kept for each function, not for each path");
  }
  return {};
}

Result<void> ProfileOutput::check_figures(const RunFacts& run) const {
  if (presentation_.sort && !has_figure(run, *presentation_.sort))
    return error("cannot sort by {}: {}", sort_name.value_or(""),
                 run.has_times ? "the profile does not have it" : "--calls-only measures no time");
  if (run.has_histograms && !is_text() && format_->name != "json")
    return error("{} output has no place for --histogram; use text or .json", format_->name);
  if (needs_paths() && !run.has_paths)
    return error("the profile has no call paths; record it with --tree, or without --calls-only");
  if (per_thread_ && !run.per_thread)
    return error("the profile does not keep threads apart; record it with --per-thread");
  return {};
}

Result<void> ProfileOutput::open(int default_stream, const std::optional<std::string>& recorded_host) {
  if (has_rows()) {
    const RowRequest request{.format = std::string{format_->name},
                             .path = path,
                             .given_host = host,
                             .recorded_host = recorded_host.value_or(""),
                             .is_live = !recorded_host,
                             .default_stream = default_stream};
    rows_ = TRY(open_rows(request));
    return {};
  }
  stream_ = stream_for(path, default_stream);
  sink_ = TRY(open_sink(*format_, path, default_stream));
  return {};
}

Result<void> ProfileOutput::write(const Profile& profile, Paging paging,
                                  const std::function<void(Sink&)>& preface) {
  const std::optional<Screen> screen = screen_of(stream_);
  if (screen && paging == Paging::allowed && is_text()) sink_ = paging_sink(stream_, *screen);
  const bool has_figures = !preface || !profile.functions.empty();
  const Progress progress{"writing the result"};
  RunFacts run = profile.run;
  if (rows_) {
    add_profile_rows(*rows_, profile, presentation_);
  } else if (is_text()) {
    if (preface) preface(*sink_);
    if (preface && has_figures) sink_->write("\n");
    if (has_figures) write_profile_text(*sink_, profile, presentation_, screen);
  } else {
    TRY(format_->write_profile(*sink_, profile, presentation_));
  }
  TRY(rows_ ? finish_rows(*std::exchange(rows_, nullptr), run)
            : finish_output(*std::exchange(sink_, nullptr)));
  // Text ends with its own caveats, and a document on standard error would be spoilt by more lines.
  const bool is_lines = format_->is(OutputFormat::kLines);
  if ((is_text() && stream_ >= 0 && has_figures) || (stream_ == STDERR_FILENO && !is_lines)) return {};
  tell_caveats(run.losses, run.notes);
  if (!profile.run.skipped.empty() && is_lines && !is_text()) {
    tell_user(fmt::format("Note: {} skipped, as unsafe to probe; text and JSON output list them",
                          counted(profile.run.skipped.size(), "function")));
  }
  return {};
}

}  // namespace sonde
