// Reads the selected events of a log, one by one or as a profile, a chart or rows.
#pragma once

#include "model/events/log_summary.h"
#include "recording/event_rules.h"
#include "recording/input_formats.h"
#include "recording/selection.h"

namespace sonde {

// A reader goes through its log once: call select(), if need be, and then one of the methods that read.
class LogReader {
 public:
  // Yields nothing if the file holds no log. `input` must outlive the reader.
  static Result<std::optional<LogReader>> open(const InputFile& input, ReadOptions options);

  const InputFile& input() const { return input_; }
  const LogFacts& facts() const { return log_->facts(); }
  const EventRules& rules() const { return rules_; }

  // Times that are given as shares cost a pass over the file, to find its length.
  Result<void> select(Selection selection, EventRules rules);

  // Calls `take_gap` with each event before which some were lost, and `take` with each selected event, until
  // that yields false. It is a template so that an event costs no second indirect call.
  template <typename TakeGap, typename Take>
  Result<void> read(TakeGap take_gap, Take take) {
    return read_all(*log_, [&](const LoggedEvent& event) {
      if (follows_gap(event)) take_gap(event);
      return !selects(event) || take(event);
    });
  }

  Result<void> add_to(LogSummary& summary);

  // Yields what is known of the run. The caller finishes `sink`.
  Result<RunFacts> add_rows(RowSink& sink);

  // What a page shows. A log of nothing but functions has no chart.
  struct Overview {
    Profile profile;
    std::optional<TimeChart> chart;
  };
  Result<Overview> overview(bool per_thread);

 private:
  LogReader(const InputFile& input, ReadOptions options, std::unique_ptr<EventLog> log)
      : input_(input), options_(std::move(options)), log_(std::move(log)) {}

  Result<void> read_all(EventLog& log, const EventLog::Visitor& visit) const;
  // Reads a second copy of the log, which leaves the first one unread.
  Result<void> survey(const EventLog::Visitor& visit) const;

  bool is_in_range(const LoggedEvent& event) const {
    return selection_.includes_time_and_cpu(event.time.value_or(0), event.cpu);
  }
  bool follows_gap(const LoggedEvent& event) const { return event.dropped != 0 && is_in_range(event); }
  bool selects(const LoggedEvent& event);

  const InputFile& input_;
  ReadOptions options_;
  std::unique_ptr<EventLog> log_;
  Selection selection_;
  EventRules rules_;
};

}  // namespace sonde
