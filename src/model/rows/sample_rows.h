// A recording's samples as rows.
#pragma once

#include "model/rows/row.h"
#include "model/stacks/frame_names.h"
#include "model/stacks/sample.h"

namespace sonde {

class SampleRows {
 public:
  SampleRows(RowSink& sink, Binaries& binaries, FrameDetail detail)
      : sink_(sink), names_(binaries, frames_, detail) {}

  void add(const Sample& sample, const SampledEvent& event);

 private:
  RowSink& sink_;
  Numbering<Frame> frames_;
  FrameNames names_;
  std::vector<std::string> texts_;                      // By frame.
  std::map<std::pair<uint32_t, bool>, RowType> types_;  // By event, and whether its format is known.
  std::vector<FrameId> stack_;
  Cells cells_;
};

}  // namespace sonde
