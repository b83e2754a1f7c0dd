// A trace as lines of text, with system calls as strace prints them.
#pragma once

#include <memory>

#include "base/files/sink.h"
#include "model/events/event.h"

namespace sonde {

struct TraceLayout {
  enum class Ids {
    once_several,  // "[pid  1234] ", from when a second thread is seen.
    bracketed,
    first_column,  // "1234  "
  };

  Ids ids = Ids::once_several;
  bool names = false;      // Shows each thread's name after its id.
  size_t time_detail = 0;  // As strace's -t, -tt and -ttt.
  bool syscall_durations = false;
  int64_t unix_offset_ns = 0;  // Added to a monotonic time to give a Unix time.
};

std::unique_ptr<EventSink> trace_text(Sink& out, const TraceLayout& layout);

// strace's table of calls, errors and time, written at the end.
std::unique_ptr<EventSink> trace_summary(Sink& out);

}  // namespace sonde
