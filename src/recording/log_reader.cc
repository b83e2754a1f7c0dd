#include "recording/log_reader.h"

#include "model/rows/log_rows.h"

namespace sonde {
namespace {

constexpr std::string_view kTicksNote =
    "its clock counts ticks, which stand here as if they were nanoseconds";

}  // namespace

Result<std::optional<LogReader>> LogReader::open(const InputFile& input, ReadOptions options) {
  std::unique_ptr<EventLog> log = TRY(open_event_log(input, options));
  if (!log) return std::optional<LogReader>{};
  return std::optional{LogReader{input, std::move(options), std::move(log)}};
}

Result<void> LogReader::read_all(EventLog& log, const EventLog::Visitor& visit) const {
  const Result<void> read = log.read(visit);
  return read ? read : input_.unreadable(read.error().message);
}

Result<void> LogReader::survey(const EventLog::Visitor& visit) const {
  return read_all(*TRY(open_event_log(input_, options_)), visit);
}

Result<void> LogReader::select(Selection selection, EventRules rules) {
  selection_ = std::move(selection);
  rules_ = std::move(rules);
  if (!selection_.times || !selection_.times->in_percent) return {};
  TimeSpan span;
  TRY(survey([&](const LoggedEvent& event) {
    span.add(event);
    return true;
  }));
  selection_.times->convert_to_nanoseconds(span.first, span.length());
  return {};
}

// The rules come first, since they must see every event. Most logs do not say which process a thread belongs
// to, so a process's number also selects the thread that has that number.
bool LogReader::selects(const LoggedEvent& event) {
  return rules_.takes(event) && is_in_range(event) && Selection::allows(selection_.tids, event.tid) &&
         (Selection::allows(selection_.pids, event.tid) ||
          Selection::allows(selection_.pids, event.pid.value_or(event.tid))) &&
         Selection::allows(selection_.comms, event.comm);
}

Result<void> LogReader::add_to(LogSummary& summary) {
  return read_all(*log_, [&](const LoggedEvent& event) {
    if (selects(event)) summary.add(event);
    return true;
  });
}

Result<RunFacts> LogReader::add_rows(RowSink& sink) {
  // Text has no formats to give the columns, so a first pass finds them.
  TextColumns columns;
  if (!has_binary_format(input_)) {
    TRY(survey([&](const LoggedEvent& event) {
      if (selects(event)) columns.survey(event);
      return true;
    }));
  }
  LogRows rows{sink, std::move(columns)};
  bool has_untimed_calls = false;
  TRY(read_all(*log_, [&](const LoggedEvent& event) {
    if (follows_gap(event)) rows.add_gap(event);
    if (selects(event)) rows.add(event, rules_.took_function());
    has_untimed_calls |= !event.time && event.step != LoggedEvent::Step::none;
    return !sink.failed();
  }));
  rows.finish();
  if (!sink.failed()) TRY(rules_.check());
  RunFacts run;
  add_log_facts(run, facts());
  if (!facts().counts_nanoseconds) run.notes.emplace_back(kTicksNote);
  if (has_untimed_calls && sink.is_timeline())
    run.notes.emplace_back(
        "the graph has durations but no times, so each thread's calls are laid end to end");
  return run;
}

Result<LogReader::Overview> LogReader::overview(bool per_thread) {
  LogSummary summary{facts(), per_thread, true};
  TRY(read([&](const LoggedEvent& event) { summary.add_gap(event); },
           [&](const LoggedEvent& event) {
             summary.add(event);
             return true;
           }));
  TRY(rules_.check());
  Overview made{summary.take_profile()};
  RunFacts& run = made.profile.run;
  run.file = input_.name();
  run.elapsed_ns = static_cast<int64_t>(summary.length_ns().value_or(0) & INT64_MAX);
  if (made.profile.functions.empty() || !summary.chart().is_empty()) {
    made.chart = summary.chart().chart(run.notes);
    if (!facts().counts_nanoseconds) run.notes.emplace_back(kTicksNote);
  }
  return made;
}

}  // namespace sonde
