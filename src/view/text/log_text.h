// A log of ftrace's in the layout of trace-cmd report.
#pragma once

#include <array>
#include "base/files/sink.h"
#include "model/events/event_log.h"

namespace sonde {

struct LogLayout {
  bool nanoseconds = false;
  bool latency = false;
  bool raw = false;
  bool names_exits = false;  // Names the function at each exit, for when entries may be filtered out.
};

class LogText {
 public:
  LogText(Sink& out, const LogFacts& facts, LogLayout layout);

  // Writes the line that says how many events were dropped before this one.
  void write_gap(const LoggedEvent& event);
  void write(const LoggedEvent& event);
  void finish();

 private:
  void put_instance(const LoggedEvent& event);
  void put_thread(const LoggedEvent& event);
  void put_heading(const LoggedEvent& event);
  void put_time(uint64_t time);
  void put_duration(uint64_t nanoseconds);
  void put_exit(const LoggedEvent& event);
  void open_held();

  Sink& out_;
  bool counts_nanoseconds_;
  LogLayout layout_;
  size_t instance_width_ = 0;
  TextBuffer text_;
  TextBuffer values_;
  std::pair<uint64_t, std::string> second_{UINT64_MAX, ""};  // A cache of the latest second's text.

  // A CPU logs many events of one thread in a row, so the text that names the thread is cached by CPU.
  struct Place {
    int32_t cpu = -1;
    int32_t tid = 0;
    std::string comm;
    std::string text;
  };
  std::array<Place, 64> places_;

  // A call's entry is held until the next event, because it shares a line with that if it is the call's exit.
  struct Held {
    TextBuffer call;  // Empty if there is none.
    std::string function;
    std::string instance;
    int32_t cpu = 0;
    int32_t tid = 0;
  } held_;
};

// The number of each kind of event, the largest first.
void write_event_counts(Sink& out, std::vector<std::pair<std::string, uint64_t>> counts,
                        std::optional<uint64_t> span_ns);

}  // namespace sonde
