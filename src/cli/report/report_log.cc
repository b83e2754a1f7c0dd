#include "cli/report/report_log.h"

#include <unistd.h>

#include "cli/commands.h"
#include "cli/output/destination.h"
#include "cli/output/row_output.h"
#include "cli/report/log_selection.h"
#include "format/json/log.h"
#include "format/tracedat/reader.h"
#include "format/tracetext/reader.h"
#include "model/events/log_summary.h"
#include "model/rows/log_rows.h"
#include "view/page.h"
#include "view/text/remarks.h"

namespace sonde {
namespace {

using Places = SampleOptions::Places;

constexpr std::string_view kTicksNote =
    "its clock counts ticks, which stand here as if they were nanoseconds";

// Null if the file is no trace.
Result<std::unique_ptr<EventLog>> open_log(const ReportInput& input, const LogReport& report) {
  const LogOptions& options = report.options;
  const bool is_binary = input.kind == ReportInput::Kind::trace_dat;
  if (!is_binary && !input.may_be_trace_text()) return std::unique_ptr<EventLog>{};
  std::optional<std::string> kallsyms;
  if (is_binary && report.shared.kallsyms) kallsyms = TRY(read_file(*report.shared.kallsyms));
  Result<std::unique_ptr<EventLog>> log =
      is_binary ? trace_dat::open_log(input.file, input.size,
                                      {options.is_compatible, options.by_formats_only, options.layout.raw},
                                      kallsyms)
                : trace_text_file::open_log(input.file);
  if (log) return log;
  if (input.kind == ReportInput::Kind::other) return std::unique_ptr<EventLog>{};
  return input.unreadable(log.error().message);
}

class Reporter {
 public:
  Reporter(const ReportInput& input, const LogReport& report)
      : input_(input),
        report_(report),
        options_(report.options),
        has_formats_(input.kind == ReportInput::Kind::trace_dat) {}

  int run(EventLog& log) {
    Result<void> checked = read_selection();
    if (checked) checked = read_output_options();
    if (!checked) return fail(checked.error(), kUsageError);
    Result<void> done = settle_times();
    if (done) {
      done = format_ == "html"        ? write_page_of(log)
             : is_summary_            ? write_summary(log)
             : is_row_format(format_) ? write_rows(log)
                                      : write_events(log);
    }
    return status_of(done ? selection_.check() : done);
  }

  Result<Profile> profile_of(EventLog& log) {
    TRY(read_selection());
    TRY(settle_times());
    LogSummary summary{log.facts(), false, false};
    TRY(read_wanted(log, [&](const LoggedEvent& event) { summary.add(event); }));
    TRY(selection_.check());
    return summary.take_profile();
  }

 private:
  Result<void> read_output_options() {
    ProfileOutput& output = report_.output;
    const SampleOptions& shared = report_.shared;
    const LogLayout& layout = options_.layout;
    const bool has_layout = layout.latency || layout.nanoseconds || layout.raw || shared.nanoseconds;
    const std::vector<std::string> formats = with_row_formats({"text", "jsonl", "svg"});
    if (!options_.summary) {
      format_ =
          output.format_name
              ? *output.format_name
              : TRY(format_by_extension(output.path.value_or(""), formats, "a trace, without --summary,"));
      if (std::ranges::count(formats, format_) == 0) return error("{} output needs --summary", format_);
    }
    is_summary_ = options_.summary || format_ == "svg" || format_ == "html";
    if (is_summary_) {
      if (has_layout || options_.statistics || options_.by_formats_only || shared.events)
        return error("{} prints no events, so -t, -l, -R, -N and --stat do not apply",
                     options_.summary ? "--summary" : format_ + " output");
      TRY(output.check_options());
      format_ = output.format();
    } else {
      if (const std::string option = output.sort_name ? "--sort" : output.first_view_option();
          !option.empty())
        return error("{} needs --summary", option);
      const bool has_text_layout =
          layout.latency || layout.nanoseconds || shared.nanoseconds || options_.statistics;
      if (format_ != "text" && (has_text_layout || (layout.raw && format_ == "jsonl")))
        return error("-t, -l, {}and --stat are for text", format_ == "jsonl" ? "-R " : "--ns ");
      if (is_row_format(format_) && options_.is_compatible) return error("--compat is for text");
      TRY(check_host_option(output.host, format_, output.path));
    }
    return {};
  }

  Result<void> read_selection() {
    const SampleOptions& shared = report_.shared;
    if (const std::string option = shared.first_given(SampleOptions::Group::only_samples); !option.empty())
      return error("{} is for perf.data, and this file is a trace of ftrace's", option);
    if (!has_formats_ && (options_.layout.raw || options_.by_formats_only || options_.statistics ||
                          options_.is_compatible || shared.kallsyms))
      return error("-R, -N, --stat, --compat and --kallsyms need a trace.dat, and this is text");
    selection_ = TRY(LogSelection::parse(shared.selections));
    times_ = TRY(shared.time_ranges());
    places_ = TRY(shared.places());
    for (const std::string& list : shared.comms)
      std::ranges::copy(split(list, ','), std::back_inserter(comms_));
    return {};
  }

  Result<void> settle_times() {
    if (!times_.in_percent) return {};
    TimeSpan span;
    TRY(readable(TRY(open_log(input_, report_))->read([&](const LoggedEvent& event) {
      span.add(event);
      return true;
    })));
    times_.settle(span.first, span.length());
    return {};
  }

  Result<void> readable(const Result<void>& read) const {
    return read ? read : input_.unreadable(read.error().message);
  }

  bool is_in_range(const LoggedEvent& event) const {
    return Places::has(places_.cpus, event.cpu) && times_.include(event.time.value_or(0));
  }

  bool is_wanted(const LoggedEvent& event) {
    return selection_.takes(event) && is_in_range(event) && Places::has(places_.tids, event.tid) &&
           (Places::has(places_.pids, event.tid) ||
            Places::has(places_.pids, event.pid.value_or(event.tid))) &&
           (comms_.empty() || std::ranges::count(comms_, event.comm) > 0);
  }

  Result<void> write_events(EventLog& log) {
    const std::optional<std::string>& path = report_.output.path;
    const bool has_file = path && *path != "-";
    const std::optional<Screen> screen = format_ != "text" ? std::nullopt : screen_of(STDOUT_FILENO);
    const std::unique_ptr<Sink> out = TRY(open_result(path, screen));
    LogLayout layout = options_.layout;
    layout.nanoseconds |= report_.shared.nanoseconds;
    layout.names_exits = selection_.has_rules() && !options_.is_compatible;
    std::optional<LogText> text;
    if (format_ == "text") text.emplace(*out, log.facts(), layout);
    if (options_.statistics) out->print("\n{}\n", printable_lines(log.facts().statistics));
    const Result<void> read = options_.statistics ? Result<void>{} : log.read([&](const LoggedEvent& event) {
      if (event.dropped != 0 && is_in_range(event))
        text ? text->write_gap(event) : write_json_gap(*out, event);
      if (is_wanted(event)) text ? text->write(event) : write_json_line(*out, event);
      return !out->failed();
    });
    if (text) text->finish();
    const bool has_reader = !out->failed();
    // The events before any damage are worth having, but not in a file that would seem whole.
    if (read || !has_file) TRY(finish_output(*out));
    if (!has_reader) selection_ = {};
    for (const Remark& caveat :
         has_reader ? caveats(log.facts().losses, log.facts().notes) : std::vector<Remark>{})
      tell_user(caveat.text);
    return readable(read);
  }

  static std::string printable_lines(std::string_view lines) {
    TextBuffer text;
    text.put_printable_lines(trimmed(lines));
    return std::string{text.text()};
  }

  Result<void> read_wanted(EventLog& log, const std::function<void(const LoggedEvent&)>& take) {
    return readable(log.read([&](const LoggedEvent& event) {
      if (is_wanted(event)) take(event);
      return true;
    }));
  }

  static void tell_caveats(const RunFacts& run) {
    for (const Remark& caveat : caveats(run.losses, run.notes)) tell_user(caveat.text);
  }

  Result<void> write_rows(EventLog& log) {
    const std::unique_ptr<RowSink> sink =
        TRY(open_rows({format_, report_.output.path, report_.output.host, log.facts().host}));
    TextColumns text;
    if (!has_formats_)
      TRY(read_wanted(*TRY(open_log(input_, report_)),
                      [&](const LoggedEvent& event) { text.survey(event); }));
    LogRows rows{*sink, std::move(text)};
    bool has_untimed_calls = false;
    TRY(readable(log.read([&](const LoggedEvent& event) {
      if (event.dropped != 0 && is_in_range(event)) rows.add_gap(event);
      if (is_wanted(event)) rows.add(event, selection_.took_function());
      has_untimed_calls |= !event.time && event.step != LoggedEvent::Step::none;
      return !sink->failed();
    })));
    rows.finish();
    if (!sink->failed()) TRY(selection_.check());
    RunFacts run;
    add_log_facts(run, log.facts());
    if (!log.facts().counts_nanoseconds) run.notes.emplace_back(kTicksNote);
    if (has_untimed_calls && sink->is_timeline())
      run.notes.emplace_back(
          "the graph has durations but no times, so each thread's calls are laid end to end");
    TRY(finish_rows(*sink, run));
    tell_caveats(run);
    return {};
  }

  Result<void> write_page_of(EventLog& log) {
    const std::unique_ptr<Sink> out = TRY(open_whole_output({format_, report_.output.path}));
    LogSummary summary{log.facts(), report_.output.per_thread(), true};
    TRY(readable(log.read([&](const LoggedEvent& event) {
      if (event.dropped != 0 && is_in_range(event)) summary.add_gap(event);
      if (is_wanted(event)) summary.add(event);
      return true;
    })));
    TRY(selection_.check());
    Profile profile = summary.take_profile();
    profile.run.file = input_.name();
    const bool has_functions = !profile.functions.empty();
    const bool has_chart = !has_functions || !summary.chart().is_empty();
    const TimeChart chart = has_chart ? summary.chart().chart(profile.run.notes) : TimeChart{};
    if (has_chart && !log.facts().counts_nanoseconds) profile.run.notes.emplace_back(kTicksNote);
    profile.run.elapsed_ns = static_cast<int64_t>(summary.length_ns().value_or(0) & INT64_MAX);
    write_page(*out, {profile.run, {&profile, has_functions ? 1U : 0U}, has_chart ? &chart : nullptr});
    TRY(finish_output(*out));
    tell_caveats(profile.run);
    return {};
  }

  Result<void> write_summary(EventLog& log) {
    ProfileOutput& output = report_.output;
    TRY(output.open(STDOUT_FILENO, log.facts().host));
    LogSummary summary{log.facts(), output.per_thread(), false};
    TRY(read_wanted(log, [&](const LoggedEvent& event) { summary.add(event); }));
    Profile profile = summary.take_profile();
    profile.run.file = input_.name();
    const bool is_shaped = !output.is_text() || output.sort_name || !output.first_view_option().empty();
    if (is_shaped && profile.functions.empty())
      return error(
          "this trace has no functions to make a profile of; {}.jsonl, .html, .pftrace and .parquet have its "
          "events",
          options_.summary ? "without --summary, " : "");
    if (!profile.run.has_paths && output.needs_paths())
      return error("call paths need a trace by function_graph; .html, .csv, .json and .parquet need none");
    TRY(output.check_figures(profile.run));
    return output.write(profile, ProfileOutput::Paging::allowed,
                        [&](Sink& out) { write_event_counts(out, summary.counts(), summary.length_ns()); });
  }

  const ReportInput& input_;
  const LogReport& report_;
  const LogOptions& options_;
  bool has_formats_;
  std::string format_;
  bool is_summary_ = false;
  LogSelection selection_;
  SampleOptions::TimeRanges times_;
  Places places_;
  std::vector<std::string_view> comms_;
};

}  // namespace

void LogOptions::add_to(Options& options, std::vector<Options::Given>& selections) {
  options.begin_group("Of trace.dat and saved text");
  options.flag("-t", layout.nanoseconds, "Times in nanoseconds");
  options.flag("-l", layout.latency, "The narrow latency layout");
  options.flag("-R", layout.raw,
               "Each event's fields, without its print format; in Parquet, numbers for names");
  options.flag("-N", by_formats_only, "The function tracers' events by their print formats too");
  options.in_order("-F", "FILTER", selections, "trace-cmd's filter, as in 'sched_switch: prev_pid == 1'");
  options.flag_in_order("-v", selections, "Leave out what each later -F or -e selects");
  options.flag("--stat", statistics, "Only the kernel's statistics of its buffers");
  options.flag("--summary", summary, "The number of each event, and a profile of the functions");
  options.flag("--compat", is_compatible, "Print as trace-cmd 3.4 does, where sonde would do better");
  options.refuse("--profile", "give --summary");
  options.refuse("-O,-L,-r", "sonde has no plugins; see -N and -R");
  options.refuse("-I", "leave out interrupts with: --filter '(common_flags & 8) == 0'");
  options.refuse(
      "-f,-P,-E,-p,-w,-H,-T,-V,-q,--ts-diff,--ts-offset,--align-ts,--nodate,--raw-ts,--uname,--cpus",
      "sonde report has no such option");
}

std::string LogOptions::first_given(const std::vector<Options::Given>& selections) const {
  for (const Options::Given& given : selections) {
    if (given.option != "--event") return given.option;
  }
  const std::pair<const char*, bool> all[] = {
      {"-t", layout.nanoseconds}, {"-l", layout.latency}, {"-R", layout.raw},         {"-N", by_formats_only},
      {"--stat", statistics},     {"--summary", summary}, {"--compat", is_compatible}};
  const auto* found = std::ranges::find(all, true, &std::pair<const char*, bool>::second);
  return found != std::end(all) ? found->first : "";
}

Result<std::optional<int>> report_trace(const ReportInput& input, const LogReport& report) {
  const std::unique_ptr<EventLog> log = TRY(open_log(input, report));
  return log ? std::optional{Reporter{input, report}.run(*log)} : std::nullopt;
}

Result<std::optional<Profile>> profile_of_trace(const ReportInput& input, const LogReport& report) {
  const std::unique_ptr<EventLog> log = TRY(open_log(input, report));
  if (!log) return std::optional<Profile>{};
  return std::optional{TRY(Reporter(input, report).profile_of(*log))};
}

}  // namespace sonde
