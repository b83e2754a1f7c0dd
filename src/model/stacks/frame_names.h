// From places in code to the frames that people read.
#pragma once

#include "model/stacks/sample.h"

namespace sonde {

struct FrameDetail {
  bool inlined = false;  // A frame for each inlined function.
  bool source = false;
};

class FrameNames {
 public:
  FrameNames(Binaries& binaries, Numbering<Frame>& frames, FrameDetail detail)
      : binaries_(binaries), frames_(frames), detail_(detail) {}

  // Appends the place's frame, after those of any functions inlined there. `is_return` says that the place is
  // a return address, whose source line is that of the call before it.
  void append(CodePlace place, bool is_return, std::vector<FrameId>& stack);
  // Does the same for one of a sample's places.
  void append(const Sample& sample, size_t index, std::vector<FrameId>& stack);
  // Replaces the stack with all of the sample's frames.
  void name_all(const Sample& sample, std::vector<FrameId>& stack);
  FrameId truncated() { return frames_.number_of({std::string{kTruncatedName}}); }

 private:
  // The part of `runs_` that holds one place's frames.
  struct Run {
    uint32_t first;
    uint32_t count;
  };

  void name(CodePlace place, bool is_return);

  Binaries& binaries_;
  Numbering<Frame>& frames_;
  FrameDetail detail_;
  absl::flat_hash_map<CodePlace, Run> known_[2];  // By is_return.
  std::vector<FrameId> runs_;
  absl::flat_hash_map<const Frame*, FrameId> given_;
};

}  // namespace sonde
