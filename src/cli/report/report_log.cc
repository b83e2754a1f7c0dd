#include "cli/report/report_log.h"

#include <unistd.h>

#include "cli/commands.h"
#include "cli/output/destination.h"
#include "format/json/log.h"
#include "view/page.h"

namespace sonde {
namespace {

Result<const OutputFormat*> choose_log_format(ReportOptions& given) {
  ProfileOutput& output = given.output;
  const LogOptions& log = given.log;
  const bool has_text_layout =
      log.layout.latency || log.layout.nanoseconds || given.samples.nanoseconds || log.statistics;
  std::string name;
  if (!log.summary) {
    std::vector<std::string> names = format_names(OutputFormat::kEvents);
    names.emplace_back("svg");
    name = output.format_name
               ? *output.format_name
               : TRY(format_by_extension(output.path.value_or(""), names, "a trace, without --summary,"));
    if (std::ranges::count(names, name) == 0) return error("{} output needs --summary", name);
  }
  if (log.summary || name == "svg" || name == "html") {
    if (has_text_layout || log.layout.raw || log.by_formats_only || given.samples.events)
      return error("{} prints no events, so -t, -l, -R, -N and --stat do not apply",
                   log.summary ? "--summary" : name + " output");
    TRY(output.check_options());
    return &output.format();
  }
  if (const std::string option = output.sort_name ? "--sort" : output.first_view_option(); !option.empty())
    return error("{} needs --summary", option);
  if (name != "text" && (has_text_layout || (log.layout.raw && name == "jsonl")))
    return error("-t, -l, {}and --stat are for text", name == "jsonl" ? "-R " : "--ns ");
  if (is_row_format(name) && log.is_compatible) return error("--compat is for text");
  TRY(check_host_option(output.host, name, output.path));
  return &format_named(name);
}

Result<void> write_log_text(LogReader& log, const ReportOptions& given, Sink& out) {
  LogLayout layout = given.log.layout;
  layout.nanoseconds |= given.samples.nanoseconds;
  layout.names_exits = !log.rules().empty() && !given.log.is_compatible;
  LogText text{out, log.facts(), layout};
  Result<void> read;
  if (given.log.statistics) {
    TextBuffer lines;
    lines.put_printable_lines(trimmed(log.facts().statistics));
    out.print("\n{}\n", lines.text());
  } else {
    read = log.read([&](const LoggedEvent& event) { text.write_gap(event); },
                    [&](const LoggedEvent& event) {
                      text.write(event);
                      return !out.failed();
                    });
  }
  text.finish();
  return read;
}

Result<void> write_log_json(LogReader& log, Sink& out) {
  return log.read([&](const LoggedEvent& event) { write_json_gap(out, event); },
                  [&](const LoggedEvent& event) {
                    write_json_line(out, event);
                    return !out.failed();
                  });
}

Result<void> write_log_lines(LogReader& log, const ReportOptions& given, const OutputFormat& format) {
  const std::optional<std::string>& path = given.output.path;
  const std::unique_ptr<Sink> out =
      TRY(open_result(path, format.is_text() ? screen_of(STDOUT_FILENO) : std::nullopt));
  Result<void> read = format.is_text() ? write_log_text(log, given, *out) : write_log_json(log, *out);
  const bool has_reader = !out->failed();
  // The events before any damage are worth having, but not in a file that would seem whole.
  if (read || !names_file(path)) TRY(finish_output(*out));
  // If the reader has gone, the log was not read to its end, so its caveats and unmatched rules mean nothing.
  if (!has_reader) return read;
  tell_caveats(log.facts().losses, log.facts().notes);
  TRY(read);
  return log.rules().check();
}

Result<void> write_log_rows(LogReader& log, const ProfileOutput& output, const OutputFormat& format) {
  const std::unique_ptr<RowSink> sink =
      TRY(open_rows({std::string{format.name}, output.path, output.host, log.facts().host}));
  RunFacts run = TRY(log.add_rows(*sink));
  TRY(finish_rows(*sink, run));
  tell_caveats(run.losses, run.notes);
  return log.rules().check();
}

Result<void> write_log_page(LogReader& log, const ProfileOutput& output) {
  const std::unique_ptr<Sink> out = TRY(open_whole_output({"html", output.path}));
  const auto [profile, chart] = TRY(log.overview(output.per_thread()));
  write_page(*out, {profile.run, {&profile, profile.functions.empty() ? 0U : 1U}, chart ? &*chart : nullptr});
  TRY(finish_output(*out));
  tell_caveats(profile.run.losses, profile.run.notes);
  return {};
}

Result<void> write_log_summary(LogReader& log, ReportOptions& given) {
  ProfileOutput& output = given.output;
  TRY(output.open(STDOUT_FILENO, log.facts().host));
  LogSummary summary{log.facts(), output.per_thread(), false};
  TRY(log.add_to(summary));
  Profile profile = summary.take_profile();
  profile.run.file = log.input().name();
  const bool needs_functions = !output.is_text() || output.sort_name || !output.first_view_option().empty();
  if (needs_functions && profile.functions.empty())
    return error(
        "this trace has no functions to make a profile of; {}.jsonl, .html, .pftrace and .parquet have its "
        "events",
        given.log.summary ? "without --summary, " : "");
  if (!profile.run.has_paths && output.needs_paths())
    return error("call paths need a trace by function_graph; .html, .csv, .json and .parquet need none");
  TRY(output.check_figures(profile.run));
  TRY(output.write(profile, ProfileOutput::Paging::allowed,
                   [&](Sink& out) { write_event_counts(out, summary.counts(), summary.length_ns()); }));
  return log.rules().check();
}

Result<void> write_log(LogReader& log, ReportOptions& given, const OutputFormat& format) {
  if (format.name == "html") return write_log_page(log, given.output);
  if (given.log.summary || format.name == "svg") return write_log_summary(log, given);
  if (format.open_rows != nullptr) return write_log_rows(log, given.output, format);
  return write_log_lines(log, given, format);
}

}  // namespace

int report_log(LogReader& log, ReportOptions& given) {
  Result<ReportOptions::OfLog> wanted = given.selection_of_log(log.input());
  if (!wanted) return fail(wanted.error(), kUsageError);
  const Result<const OutputFormat*> format = choose_log_format(given);
  if (!format) return fail(format.error(), kUsageError);
  const Result<void> selected = log.select(std::move(wanted->selection), std::move(wanted->rules));
  if (!selected) return fail(selected.error());
  return status_of(write_log(log, given, **format));
}

}  // namespace sonde
