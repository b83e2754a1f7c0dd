// The options that say how and where a profile is shown, which `profile`, `graph` and `report` share.
#pragma once

#include <functional>
#include <memory>

#include "cli/options/options.h"
#include "cli/output/row_output.h"
#include "model/profile/presentation.h"
#include "view/terminal.h"

namespace sonde {

class ProfileOutput {
 public:
  void add_options(Options& options);
  // Adds only --limit, --tree and --per-thread.
  void add_view_options(Options& options);
  // The name of one of those three that was given, or an empty string.
  std::string first_view_option() const;

  // Call this after parsing. It chooses the format, and refuses the options that do not apply to it.
  Result<void> check_options();

  // Refuses what a profile with only these figures cannot show.
  Result<void> check_figures(const RunFacts& run) const;

  bool needs_paths() const { return presentation_.tree || format_->is(OutputFormat::kNeedsPaths); }
  const OutputFormat& format() const { return *format_; }
  bool is_text() const { return format_->is_text(); }
  // Acts as --tree does, if the format has a place for paths. Call it after check_options().
  void show_paths() { presentation_.tree = format_->name != "csv"; }
  bool uses_standard_output() const { return path == "-"; }
  const Presentation& presentation() const { return presentation_; }
  std::optional<uint64_t> limit() const { return limit_; }
  bool per_thread() const { return per_thread_; }

  // Fails now if the result could not be written later. Without -o it goes to `default_stream`. A live run
  // has no `recorded_host`.
  Result<void> open(int default_stream, const std::optional<std::string>& recorded_host = std::nullopt);

  enum class Paging { allowed, never };
  // In text, `preface` writes first, and a profile with no functions is then left out.
  Result<void> write(const Profile& profile, Paging paging, const std::function<void(Sink&)>& preface = {});

  std::optional<std::string> path;
  std::optional<std::string> format_name;
  std::optional<std::string> sort_name;
  std::optional<std::string> host;

 private:
  bool has_rows() const { return format_->write_profile == nullptr && format_->open_rows != nullptr; }

  std::optional<uint64_t> limit_;
  bool per_thread_ = false;
  Presentation presentation_;
  const OutputFormat* format_ = &format_named("text");
  int stream_ = -1;  // Negative if the output is a file or rows.
  std::unique_ptr<Sink> sink_;
  std::unique_ptr<RowSink> rows_;  // Takes the place of `sink_` if has_rows().
};

}  // namespace sonde
