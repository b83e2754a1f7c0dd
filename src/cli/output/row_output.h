// -o and --format for whatever is made of rows: Parquet, Perfetto's timeline, and a page's chart.
#pragma once

#include <chrono>

#include "cli/options/options.h"
#include "cli/output/formats.h"

namespace sonde {

struct RowRequest {
  std::string format;
  std::optional<std::string> path;
  std::optional<std::string> given_host;  // The value of --host.
  std::string recorded_host;              // Empty if the recording does not say, and in a live run.
  bool is_live = false;
  unsigned mode = 0666;
  int default_stream = 1;

  // Parquet goes to a dataset if the path is a folder, or an ordinary name that does not end in .parquet.
  bool is_dataset() const;
};

void add_host_option(Options& options, std::optional<std::string>& host);
// Fails if --host was given and is empty, or the output is no dataset.
Result<void> check_host_option(const std::optional<std::string>& host, std::string_view format,
                               const std::optional<std::string>& path);

// Opens the request's file or stream. A binary format is refused on a terminal and on standard error.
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

  Sink& lines() { return *lines_; }        // Unused if the output is rows.
  RowSink* rows() { return rows_.get(); }  // Null if the output is lines.
  Result<void> finish(RunFacts& run, const std::vector<std::string>& command);

 private:
  std::unique_ptr<Sink> lines_ = std::make_unique<StringSink>();
  std::unique_ptr<RowSink> rows_;
  std::chrono::system_clock::time_point start_ = std::chrono::system_clock::now();
};

}  // namespace sonde
