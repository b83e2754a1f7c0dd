// -o and --format for whatever is made of rows: Parquet, Perfetto's timeline, and a page's chart.
#pragma once

#include <chrono>

#include "base/files/sink.h"
#include "cli/options/options.h"
#include "model/profile/profile.h"
#include "model/rows/row.h"

namespace sonde {

// Yields `formats` and those that events can be written in besides.
std::vector<std::string> with_row_formats(std::vector<std::string> formats);
bool is_row_format(std::string_view format);

struct RowRequest {
  std::string format;
  std::optional<std::string> path;
  std::optional<std::string> given_host;  // By --host.
  std::string recorded_host;  // Empty if the recording does not say. A live run's is this machine.
  bool is_live = false;
  unsigned mode = 0666;
  int default_stream = 1;

  // With a path that does not end in .parquet.
  bool is_dataset() const;
};

void add_host_option(Options& options, std::optional<std::string>& host);
// Fails unless the output is a dataset.
Result<void> check_host_option(const std::optional<std::string>& host, std::string_view format,
                               const std::optional<std::string>& path);

// A file, or else standard output for "-" and `default_stream` for none. A terminal gets nothing binary.
Result<std::unique_ptr<Sink>> open_whole_output(const RowRequest& request);

// Fails now if the result could not be written later.
Result<std::unique_ptr<RowSink>> open_rows(const RowRequest& request);

// Completes the output, with a line of progress if that is slow. A reader that has seen enough is no failure.
Result<void> finish_rows(RowSink& rows, RunFacts& run);

// Where a live run's events go: to lines that are written as it goes, or to rows.
class LiveOutput {
 public:
  static Result<LiveOutput> of_lines(Result<std::unique_ptr<Sink>> lines);
  static Result<LiveOutput> of_rows(const RowRequest& request);

  Sink& lines() { return *lines_; }        // With rows, it takes nothing.
  RowSink* rows() { return rows_.get(); }  // Null for lines.
  Result<void> finish(RunFacts& run, const std::vector<std::string>& command);

 private:
  std::unique_ptr<Sink> lines_ = std::make_unique<StringSink>();
  std::unique_ptr<RowSink> rows_;
  std::chrono::system_clock::time_point start_ = std::chrono::system_clock::now();
};

}  // namespace sonde
