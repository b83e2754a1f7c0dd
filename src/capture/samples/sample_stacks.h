// Turns the copy of the stack that comes with a sample into a call chain.
#pragma once

#include "engine/bpf/stacks/stack_extender.h"
#include "target/code/unwinder.h"

namespace sonde {

class SampleStacks {
 public:
  // Without an extender, there is only the kernel's own copy.
  SampleStacks(TaskHistory& tasks, Binaries& binaries, bpf::StackExtender* extender)
      : tasks_(tasks), unwinder_(binaries), extender_(extender) {}

  // `chain` is the kernel's. This replaces the program's part of it, which the kernel found by frame
  // pointers, and yields the cause if the outermost frame was not reached.
  std::optional<Truncation> unwind(const PerfRecord& record, const PerfSample& sample,
                                   const perf_event_attr& attributes, std::vector<uint64_t>& chain);

 private:
  TaskHistory& tasks_;
  Unwinder unwinder_;
  bpf::StackExtender* extender_;
  StackCopy copy_;
  std::vector<uint64_t> by_frame_pointers_;
};

}  // namespace sonde
