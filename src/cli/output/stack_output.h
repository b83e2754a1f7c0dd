// -o and --format for call stacks, which `callers` and `report` share.
#pragma once

#include <functional>

#include "cli/output/row_output.h"
#include "model/stacks/stacks.h"
#include "view/terminal.h"

namespace sonde {

class StackOutput {
 public:
  enum class Format { text, json, folded, pprof, html, svg, parquet, jsonl, pftrace };
  enum class Source { live, totals, samples };
  // In that order. The last two are only for samples.
  static std::vector<std::string> format_names(Source source);

  struct Given {
    std::optional<std::string> path, format, host;
  };

  // Fails now if the result could not be written later. Without a path it goes to `default_stream`.
  static Result<StackOutput> open(const Given& given, Source source, int default_stream);

  Format format() const { return format_; }
  const std::optional<Screen>& screen() const { return screen_; }
  Sink& sink() { return *sink_; }
  void allow_paging();
  bool holds_each_sample() const { return source_ == Source::samples && format_ >= Format::parquet; }
  // Parquet and Perfetto have these in place of a sink. A recording's are opened once its machine is known.
  bool has_rows() const { return format_ == Format::parquet || format_ == Format::pftrace; }
  Result<RowSink*> rows(const std::string& recorded_host);

  // For any format but text. One that holds a single event takes the first that has stacks.
  Result<void> write(Stacks& stacks);
  // Tells the user what the figures lack, unless the output has.
  Result<void> finish(RunFacts run, bool has_told);

 private:
  Format format_ = Format::text;
  Source source_ = Source::live;
  int stream_ = -1;
  std::optional<Screen> screen_;
  std::unique_ptr<Sink> sink_;
  RowRequest row_request_;
  std::unique_ptr<RowSink> rows_;
};

}  // namespace sonde
