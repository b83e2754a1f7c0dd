// One line of a trace that was saved as text: by the kernel, by trace-cmd report or by atrace.
#pragma once

#include <optional>
#include <string_view>

#include "model/events/event_log.h"

namespace sonde::trace_text_file {

// What the function column of a graph says.
struct GraphText {
  bool opens = false;
  bool closes = false;  // A call on one line both opens and closes.
  std::string_view function, module, arguments, result, comment;
  uint32_t depth = 0;
  uint64_t duration_ns = 0;
};

struct Line {
  enum class Kind {
    unreadable,
    decoration,
    event,
    graph,     // The kernel's layout, which may lack the thread and the time.
    switched,  // In that layout: the CPU now runs this thread.
    gap,
    frame,  // A frame of the stack that the previous event began.
  };

  Kind kind = Kind::unreadable;
  std::string_view instance, comm, flags, name, body;
  int32_t cpu = 0;
  std::optional<int32_t> tid, pid;
  std::optional<uint64_t> time;
  bool counts_nanoseconds = true;
  int64_t dropped = 0;
  std::optional<GraphText> graph;
};

// `text` has no line end. The result's views point into it.
Line parse_line(std::string_view text);

// Yields the fields that are written as name=value, or as a system call's "name: value". `base` is the base
// of numbers that have no prefix.
EventFields fields_in(std::string_view body, int base);

}  // namespace sonde::trace_text_file
