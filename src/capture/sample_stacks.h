// Turns the copy of the stack that comes with a sample into a call chain.
#pragma once

#include "target/unwinder.h"

namespace sonde {

class SampleStacks {
 public:
  SampleStacks(TaskHistory& tasks, Binaries& binaries) : tasks_(tasks), unwinder_(binaries) {}

  // `chain` is the kernel's. This replaces the program's part of it, which the kernel found by frame
  // pointers, and yields the cause if the outermost frame was not reached.
  std::optional<Truncation> unwind(const PerfRecord& record, const PerfSample& sample,
                                   const perf_event_attr& attributes, std::vector<uint64_t>& chain);

 private:
  TaskHistory& tasks_;
  Unwinder unwinder_;
  StackCopy copy_;
  std::vector<uint64_t> by_frame_pointers_;
};

}  // namespace sonde
