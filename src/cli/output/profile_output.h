// The options that say how and where a profile is shown, which `profile` and `report` share.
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
  // Only those that no other kind of result has.
  void add_view_options(Options& options);
  std::string first_view_option() const {
    return limit_ ? "--limit" : presentation_.tree ? "--tree" : per_thread_ ? "--per-thread" : "";
  }

  // After parsing: settles the format, and refuses options that it has no use for.
  Result<void> check_options();

  // Refuses what a profile with only these figures cannot show.
  Result<void> check_figures(const RunFacts& run) const;

  bool needs_paths() const {
    return presentation_.tree || format_ == Format::folded || format_ == Format::svg;
  }
  std::string format() const;
  bool is_text() const { return format_ == Format::text; }
  // After check_options(): as --tree, where the format has a place for it.
  void show_paths() { presentation_.tree = format_ != Format::csv; }
  bool uses_standard_output() const { return path == "-"; }
  const Presentation& presentation() const { return presentation_; }
  std::optional<uint64_t> limit() const { return limit_; }
  bool per_thread() const { return per_thread_; }

  // Fails now if the result could not be written later. Without -o it goes to `default_stream`. A live run
  // has no `recorded_host`.
  Result<void> open(int default_stream, const std::optional<std::string>& recorded_host = std::nullopt);

  enum class Paging { allowed, never };
  // As text it comes after `preface`, and is then left out if it has no functions.
  Result<void> write(const Profile& profile, Paging paging, const std::function<void(Sink&)>& preface = {});

  std::optional<std::string> path;
  std::optional<std::string> format_name;
  std::optional<std::string> sort_name;
  std::optional<std::string> host;

 private:
  enum class Format { text, csv, json, folded, pprof, html, svg, parquet };

  std::optional<uint64_t> limit_;
  bool per_thread_ = false;
  Presentation presentation_;
  Format format_ = Format::text;
  int stream_ = -1;  // If the output is no file.
  std::unique_ptr<Sink> sink_;
  std::unique_ptr<RowSink> rows_;  // In its place, for Parquet.
};

}  // namespace sonde
