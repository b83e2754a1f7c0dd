#include "cli/output/stat_output.h"

#include <fmt/chrono.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/files/output_file.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/output/destination.h"
#include "cli/output/row_output.h"
#include "format/csv/counts.h"
#include "kernel/running_kernel.h"
#include "model/rows/total_rows.h"
#include "view/page.h"
#include "view/text/count_text.h"
#include "view/text/remarks.h"

namespace sonde {
namespace {

// In the order of Format.
std::vector<std::string> count_formats() { return with_row_formats({"text", "csv", "json", "jsonl"}); }

}  // namespace

void StatOutput::add_options(Options& options) {
  options.text("-x,--field-separator", "TEXT", separator_,
               "Print fields for a script, with this between them");
  options.flag("-j,--json-output,--json", json_lines_, "Print a line of JSON for each count");
  options.text("-o,--output", "FILE", path_,
               "Write to FILE (.csv, .json, .jsonl, .parquet; with -I, .html, .pftrace; or else text); - is "
               "standard output");
  options.choice("--format", "FORMAT", count_formats(), format_name_, "Override the extension");
  add_host_option(options, host_);
  options.flag("--append", append_, "Add to the end of the file");
  options.flag("-B,--big-num", big_numbers_, "Group digits as the locale does; the default for text");
  options.flag("--no-big-num", plain_numbers_, "Do not group digits");
}

Result<void> StatOutput::check_options(bool has_intervals) {
  if (separator_.has_value() + json_lines_ + format_name_.has_value() > 1)
    return error("give only one of -x, -j and --format");
  if (separator_ == "") return error("-x needs a separator, such as a comma");
  if (separator_ == "\\t") separator_.emplace(1, '\t');
  if (separator_ || json_lines_) {
    format_ = separator_ ? Format::separated : Format::jsonl;
  } else {
    const std::vector<std::string> names = count_formats();
    const Result<std::string> by_name = format_by_extension(path_.value_or(""), names, "counts");
    if (!format_name_ && !by_name)
      return error("{}{}", by_name.error().message, has_intervals ? "" : " (.html and .pftrace need -I)");
    const std::string name = format_name_ ? *format_name_ : *by_name;
    format_ = static_cast<Format>(std::ranges::find(names, name) - names.begin());
  }
  const std::string name = format_ == Format::separated ? "" : count_formats()[static_cast<size_t>(format_)];
  TRY(check_host_option(host_, name, path_));
  if (!has_intervals && (format_ == Format::html || format_ == Format::pftrace))
    return error(
        "{} output shows counts over time, and needs -I; without it, use .csv, .json, .jsonl, .parquet or "
        "text",
        name);
  if (append_ && is_row_format(name)) return error("{} output cannot be added to; use .csv or .jsonl", name);
  if (big_numbers_ && (format_ != Format::text || plain_numbers_))
    return error("-B applies only to text with grouped digits");
  if (append_ && path_.value_or("-") == "-") return error("--append needs -o FILE");
  if (append_ && format_ == Format::json)
    return error("a JSON document cannot be added to; use .jsonl or -j");
  return {};
}

Result<void> StatOutput::open(std::string subject, std::vector<std::string> patterns, bool has_intervals) {
  constexpr unsigned kMode = 0666;
  subject_ = std::move(subject);
  patterns_ = std::move(patterns);
  if (format_ == Format::html || format_ == Format::pftrace || format_ == Format::parquet) {
    const RowRequest request{
        count_formats()[static_cast<size_t>(format_)], path_, host_, "", true, kMode, STDERR_FILENO};
    format_ == Format::html ? void(sink_ = TRY(open_whole_output(request)))
                            : void(rows_ = TRY(open_rows(request)));
    return {};
  }
  bool continues = false;
  if (!path_ || *path_ == "-") {
    sink_ = stream_sink(path_ ? STDOUT_FILENO : STDERR_FILENO);
  } else {
    std::error_code missing;
    continues = append_ && std::filesystem::file_size(*path_, missing) > 0 && !missing;
    const bool grows = append_ || (has_intervals && format_ != Format::json);
    sink_ = TRY(grows ? create_stream_file(*path_, kMode, append_ ? OldContents::keep : OldContents::replace)
                      : create_output_file(*path_, kMode));
    if (format_ == Format::text || format_ == Format::separated)
      sink_->print("# started on {:%a %b %e %T %Y}\n\n", fmt::localtime(std::time(nullptr)));
  }
  if (format_ == Format::csv && !continues) write_count_csv_heading(*sink_);
  if (format_ == Format::json) document_.emplace(*sink_);
  return {};
}

bool StatOutput::write(CountTable table) {
  constexpr size_t kIntervalsPerHeading = 25;
  seconds_ = table.interval_end.value_or(table.seconds);
  if (start_unix_ns_ == 0)
    start_unix_ns_ = std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()}.count() -
                     std::llround(seconds_ * 1e9);
  if (format_ == Format::html) return chart_.add(table), true;
  rank_matches(table.counts, patterns_);
  derive_rates(table);
  if (rows_) return add_count_rows(*rows_, table, start_unix_ns_), !rows_->failed();
  const Digits digits = plain_numbers_ ? Digits::plain : Digits::grouped;
  if (document_) {
    document_->add(table);
  } else if (format_ == Format::separated) {
    write_separated_counts(*sink_, table, separator_.value_or(","));
  } else if (format_ != Format::text) {
    format_ == Format::csv ? write_count_csv(*sink_, table) : write_count_lines(*sink_, table);
  } else if (table.interval_end) {
    if (tables_ % kIntervalsPerHeading == 0) write_interval_heading(*sink_, table);
    write_interval(*sink_, table, digits);
  } else {
    write_count_table(*sink_, table, subject_, digits);
  }
  ++tables_;
  sink_->flush();
  return !sink_->failed();
}

// A document on standard error has its remarks within. Among lines for a script they are comments, as
// perf's own "# started on" is.
void StatOutput::say(const std::string& remark) const {
  if (path_ || format_ == Format::text || format_ == Format::jsonl) return tell_user(remark);
  if (format_ != Format::json && format_ != Format::html)
    std::fprintf(stderr, "# %s\n", printable(remark).c_str());
}

void StatOutput::note(const std::string& text) {
  early_notes_.push_back(text);
  say("Note: " + text);
}

Result<void> StatOutput::finish_whole(const CountCaveats& caveats, std::span<const std::string> command) {
  RunFacts run{.command = {command.begin(), command.end()},
               .start_unix_ns = start_unix_ns_,
               .elapsed_ns = std::llround(seconds_ * 1e9),
               .losses = caveats.losses,
               .notes = caveats.notes};
  describe_this_machine(run);
  if (rows_) return finish_rows(*rows_, run);
  const TimeChart chart = chart_.chart(run.notes);
  write_page(*sink_, {run, {}, &chart});
  return finish_output(*sink_);
}

Result<void> StatOutput::finish(const CountCaveats& given, std::span<const std::string> command) {
  CountCaveats all{{}, early_notes_};
  all.add(given);
  if (document_) document_->finish(all, command);
  TRY(rows_ || format_ == Format::html ? finish_whole(all, command) : finish_output(*sink_));
  for (const Remark& caveat : caveats(given.losses, given.notes)) say(caveat.text);
  return {};
}

}  // namespace sonde
