// -o and --format for call stacks, which `callers` and `report` share.
#pragma once

#include "cli/output/row_output.h"
#include "model/stacks/stacks.h"
#include "view/terminal.h"

namespace sonde {

class StackOutput {
 public:
  // Stacks come from a live run, from a file of totals, or from samples, which may be written singly.
  enum class Source { live, totals, samples };
  static std::vector<std::string> format_names(Source source);

  struct Given {
    std::optional<std::string> path, format, host;
  };

  // Fails now if the result could not be written later. Without a path it goes to `default_stream`.
  static Result<StackOutput> open(const Given& given, Source source, int default_stream);

  // The caller writes text itself, to sink(), and leaves any other format to write().
  bool is_text() const { return format_->is_text(); }
  const std::optional<Screen>& screen() const { return screen_; }
  Sink& sink() { return *sink_; }
  void allow_paging();
  bool holds_each_sample() const {
    return source_ == Source::samples && !is_text() && (format_->takes & OutputFormat::kSamples) != 0;
  }
  // Some formats take rows in place of a sink. A recording's rows are opened once its machine is known.
  bool has_rows() const {
    const bool has_writer = format_->write_stacks != nullptr || format_->write_profile != nullptr;
    return format_->open_rows != nullptr && (holds_each_sample() || !has_writer);
  }
  Result<RowSink*> rows(const std::string& recorded_host);

  Result<void> write(Stacks& stacks);
  // Completes the output and tells the run's caveats. `has_told` says that the text already includes them.
  Result<void> finish(RunFacts run, bool has_told);

 private:
  const OutputFormat* format_ = nullptr;
  Source source_ = Source::live;
  int stream_ = -1;  // Negative if the output is a file or rows.
  std::optional<Screen> screen_;
  std::unique_ptr<Sink> sink_;
  RowRequest row_request_;
  std::unique_ptr<RowSink> rows_;
};

}  // namespace sonde
