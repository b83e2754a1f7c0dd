// Divides the text of `perf script` into samples, remarks and whatever else has got into it.
#pragma once

#include <functional>
#include <vector>

#include "base/result.h"
#include "format/perftext/line.h"

namespace sonde::perf_text {

struct ScannedFrame {
  FrameLine line;
  std::string_view source;
};

struct ScannedSample {
  Heading heading;
  std::vector<ScannedFrame> frames;  // The frames on lines of their own, the innermost first.
  std::string_view source;           // The file and line of the heading's frame.
  std::string_view text;             // All of the sample's lines.
  bool has_perfs_layout = false;     // Whether this is evidence that the file came from perf.
};

// What the text holds besides samples. A stray is a line that is no part of any.
struct Remainder {
  std::vector<std::string_view> comments;  // Those before the first sample, without their "#".
  uint64_t lost_samples = 0;
  uint64_t strays = 0;
  uint64_t first_stray_number = 0;
  std::string_view first_stray;
};

// `take` yields false to stop.
Result<Remainder> scan(std::string_view text, const std::function<bool(const ScannedSample&)>& take);

}  // namespace sonde::perf_text
