// Makes a recording's records out of the kernel's: call chains in place of copies of the stack, build IDs in
// place of inodes, and samples of calls.
#pragma once

#include "capture/calls/stack_follower.h"
#include "capture/samples/kept_code.h"
#include "capture/samples/sample_stacks.h"
#include "model/recording.h"
#include "probe/syntax.h"

namespace sonde {

class SampleEditor {
 public:
  SampleEditor(StackFollower& follower, RecordingSink& sink, std::span<const perf::SampledCounter> counters,
               std::span<const Probe> calls, const perf_event_attr& of_calls, bpf::StackExtender* extender,
               KeptCode& code);

  // The recording's events are the counters, and then the calls.
  const std::vector<RecordedEvent>& events() const { return events_; }

  void take(Bytes record);
  void add_call(size_t probe, int32_t tid, uint64_t time_ns, const TakenStack& stack);

  // Writes how many samples have been lost since it last did. Until the end, it asks the kernel only if a
  // ring has told of a loss.
  void record_losses(bool is_end);

  uint64_t samples() const { return samples_; }
  uint64_t lost() const { return lost_; }
  const Truncations& truncations() const { return truncations_; }
  uint64_t throttlings() const { return throttlings_; }

 private:
  void mark_truncated(int32_t pid, Truncation cause);
  void take_sample(PerfRecord& record, Bytes bytes);
  void write_sample(uint16_t misc, const perf_event_attr& attributes, const PerfSample& sample);
  void note_code(int32_t pid, uint64_t address);

  StackFollower& follower_;
  RecordingSink& sink_;
  std::span<const perf::SampledCounter> counters_;
  std::vector<RecordedEvent> events_;
  absl::flat_hash_map<uint64_t, size_t> by_id_;
  std::vector<uint64_t> calls_;  // By probe.
  std::vector<uint64_t> chain_;
  bpf::StackExtender* extender_;
  SampleStacks stacks_;
  KeptCode& code_;
  Truncations truncations_;
  std::string out_;
  uint64_t samples_ = 0;
  uint64_t lost_ = 0;
  bool has_new_losses_ = false;
  uint64_t latest_time_ = 0;
  uint64_t throttlings_ = 0;
};

}  // namespace sonde
