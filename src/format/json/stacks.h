// Stacks and samples as JSON. docs/formats.md gives the keys.
#pragma once

#include "base/files/sink.h"
#include "model/stacks/frame_names.h"
#include "model/stacks/sample.h"

namespace sonde {

void write_stacks_json(Sink& out, const Stacks& stacks);

// An object on a line for each sample.
class SampleLines {
 public:
  SampleLines(Sink& out, Binaries& binaries, FrameDetail detail)
      : out_(out), names_(binaries, frames_, detail) {}
  void write(const Sample& sample, const SampledEvent& event);

 private:
  Sink& out_;
  Numbering<Frame> frames_;
  FrameNames names_;
  absl::flat_hash_map<std::tuple<CodePlace, bool, const Frame*>, std::string> texts_;
};

}  // namespace sonde
