// Each sample, as perf script prints it.
#pragma once

#include "base/files/sink.h"
#include "model/stacks/frame_names.h"
#include "model/stacks/sample.h"

namespace sonde {

class SampleText {
 public:
  SampleText(Sink& out, Binaries& binaries, FrameDetail detail, bool in_nanoseconds)
      : out_(out), binaries_(binaries), detail_(detail), in_nanoseconds_(in_nanoseconds) {}

  void write(const Sample& sample, std::span<const SampledEvent> events);

 private:
  std::string symbol_of(CodePlace place);
  const std::string& lines_of(CodePlace place, bool is_return);

  Sink& out_;
  Binaries& binaries_;
  FrameDetail detail_;
  bool in_nanoseconds_;
  size_t name_width_ = 0;  // The width of the longest event's name.
  size_t measured_ = 0;    // How many events that covers. A pipe may add more.
  absl::flat_hash_map<std::pair<CodePlace, bool>, std::string> lines_;
};

// "main+0x1d", or "[unknown]".
std::string symbol_text(const PlaceName& name);

}  // namespace sonde
