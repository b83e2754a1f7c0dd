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

StatOutput::Format StatOutput::format_of(std::string_view name) {
  if (name == "text") return Format::text;
  if (name == "csv") return Format::csv;
  if (name == "json") return Format::json;
  if (name == "jsonl") return Format::jsonl;
  return name == "html" ? Format::html : Format::rows;
}

void StatOutput::add_options(Options& options) {
  options.text("-x,--field-separator", "TEXT", separator_,
               "Print fields for a script, with this between them");
  options.flag("-j,--json-output,--json", json_lines_, "Print a line of JSON for each count");
  options.text("-o,--output", "FILE", path_,
               "Write to FILE (.csv, .json, .jsonl, .parquet; with -I, .html, .pftrace; or else text); - is "
               "standard output");
  options.choice("--format", "FORMAT", format_names(OutputFormat::kCounts), format_name_,
                 "Override the extension");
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
  if (separator_) format_name_ = "text";
  if (json_lines_) format_name_ = "jsonl";
  const Result<const OutputFormat*> chosen =
      choose_format(format_name_, path_, format_names(OutputFormat::kCounts), "counts");
  if (!chosen)
    return error("{}{}", chosen.error().message, has_intervals ? "" : " (.html and .pftrace need -I)");
  const std::string_view name = (*chosen)->name;
  format_name_ = name;
  format_ = separator_ ? Format::separated : format_of(name);
  TRY(check_host_option(host_, name, path_));
  if (!has_intervals && (*chosen)->is(OutputFormat::kOverTime))
    return error(
        "{} output shows counts over time, and needs -I; without it, use .csv, .json, .jsonl, .parquet or "
        "text",
        name);
  if (append_ && is_row_format(name)) return error("{} output cannot be added to; use .csv or .jsonl", name);
  if (big_numbers_ && (format_ != Format::text || plain_numbers_))
    return error("-B applies only to text with grouped digits");
  if (append_ && !names_file(path_)) return error("--append needs -o FILE");
  if (append_ && format_ == Format::json)
    return error("a JSON document cannot be added to; use .jsonl or -j");
  return {};
}

Result<void> StatOutput::open(std::string subject, std::vector<std::string> patterns, bool has_intervals) {
  constexpr unsigned kMode = 0666;
  subject_ = std::move(subject);
  patterns_ = std::move(patterns);
  if (format_ == Format::html || format_ == Format::rows) {
    const RowRequest request{format_name_.value_or(""), path_, host_, "", true, kMode, STDERR_FILENO};
    if (format_ == Format::html) {
      sink_ = TRY(open_whole_output(request));
    } else {
      rows_ = TRY(open_rows(request));
    }
    return {};
  }
  bool continues = false;
  if (!path_ || *path_ == "-") {
    sink_ = stream_sink(stream_for(path_, STDERR_FILENO));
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
  seconds_ = table.interval_end.value_or(table.seconds);
  if (start_unix_ns_ == 0)
    start_unix_ns_ = std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()}.count() -
                     std::llround(seconds_ * 1e9);
  if (format_ == Format::html) {
    chart_.add(table);
    return true;
  }
  rank_matches(table.counts, patterns_);
  derive_rates(table);
  if (rows_) {
    add_count_rows(*rows_, table, start_unix_ns_);
    return !rows_->failed();
  }
  write_lines(table);
  sink_->flush();
  return !sink_->failed();
}

void StatOutput::write_lines(const CountTable& table) {
  constexpr size_t kIntervalsPerHeading = 25;
  const Digits digits = plain_numbers_ ? Digits::plain : Digits::grouped;
  if (document_) {
    document_->add(table);
  } else if (format_ == Format::separated) {
    write_separated_counts(*sink_, table, separator_.value_or(","));
  } else if (format_ == Format::csv) {
    write_count_csv(*sink_, table);
  } else if (format_ == Format::jsonl) {
    write_count_lines(*sink_, table);
  } else if (table.interval_end) {
    if (tables_ % kIntervalsPerHeading == 0) write_interval_heading(*sink_, table);
    write_interval(*sink_, table, digits);
  } else {
    write_count_table(*sink_, table, subject_, digits);
  }
  ++tables_;
}

// Remarks share standard error with the counts, unless -o was given. A document there already contains its
// remarks, and among lines of fields they are written as comments, as perf's own "# started on" is.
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
