// The options that say how and where counts are shown.
#pragma once

#include <memory>

#include "cli/options/options.h"
#include "format/json/reports.h"
#include "model/rows/charts.h"
#include "model/rows/row.h"

namespace sonde {

class StatOutput {
 public:
  void add_options(Options& options);

  // Call this after parsing. It chooses the format, and refuses the options that do not apply to it.
  Result<void> check_options(bool has_intervals);
  const std::optional<std::string>& path() const { return path_; }
  bool uses_standard_output() const { return path_ == "-"; }

  // `subject` is what was counted, and `patterns` the text of each probe. Intervals go to a file that grows.
  Result<void> open(std::string subject, std::vector<std::string> patterns, bool has_intervals);

  // Tells the user now, and keeps the note for the formats that have a place for notes.
  void note(const std::string& text);

  // Yields false once nothing more can be written.
  bool write(CountTable table);
  Result<void> finish(const CountCaveats& caveats, std::span<const std::string> command);

 private:
  // `separated` is for -x, and `rows` for every format but html that takes rows.
  enum class Format { text, separated, csv, json, jsonl, html, rows };

  static Format format_of(std::string_view name);
  void write_lines(const CountTable& table);
  Result<void> finish_whole(const CountCaveats& caveats, std::span<const std::string> command);
  void say(const std::string& remark) const;

  std::optional<std::string> path_;
  std::optional<std::string> format_name_;
  std::optional<std::string> separator_;
  std::optional<std::string> host_;
  bool json_lines_ = false;
  bool append_ = false;
  bool big_numbers_ = false;
  bool plain_numbers_ = false;

  Format format_ = Format::text;
  std::string subject_;
  std::vector<std::string> patterns_;
  std::unique_ptr<Sink> sink_;
  std::optional<CountDocument> document_;
  std::unique_ptr<RowSink> rows_;
  IntervalChart chart_;
  int64_t start_unix_ns_ = 0;
  double seconds_ = 0;
  std::vector<std::string> early_notes_;
  size_t tables_ = 0;
};

}  // namespace sonde
