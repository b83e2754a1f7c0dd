// One line of what `perf script` prints.
//
// A sample is a heading, and then its frames, one to a line, or else one frame at the heading's end:
//
//     V8 Worker 812/815 [002] 54.630328:  250000 cpu-clock:
//             7f3a1c0 LazyCompile:*parse app.js:39 (/tmp/perf-812.map)
//
// `-F` can leave out any field, and names may hold blanks, colons and brackets. So a heading is read outwards
// from its time or its event, and a frame inwards from its two ends.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace sonde::perf_text {

struct FrameLine {
  uint64_t address = 0;
  std::string_view symbol;  // Without its offset. Empty if it is not known.
  std::optional<std::string_view> path;
  bool is_inlined = false;
};

struct Heading {
  std::string_view comm;
  std::optional<int32_t> pid, tid, cpu;
  std::optional<uint64_t> time_ns, period;
  std::string_view event;
  std::string_view trace;  // What a tracepoint printed.
  std::optional<FrameLine> frame;
};

std::optional<FrameLine> parse_frame(std::string_view line);

// Any text is a heading of some kind: at the least, it is a command's name.
Heading parse_heading(std::string_view line);

// "file.c:12", under the frame that it belongs to. Empty for a frame whose source is not known.
struct SourceText {
  std::string_view place;
  bool is_inlined = false;
};
std::optional<SourceText> parse_source(std::string_view line);

// "sched:sched_switch" is one, and "cycles:ppp" is not.
bool is_tracepoint(std::string_view event);

}  // namespace sonde::perf_text
