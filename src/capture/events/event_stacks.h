// The stacks of a trace's events, by name.
#pragma once

#include <absl/container/node_hash_map.h>

#include "capture/calls/stack_follower.h"
#include "model/events/event.h"

namespace sonde {

class EventStacks {
 public:
  explicit EventStacks(RunningKernel& kernel) : follower_(kernel) {}

  StackFollower& follower() { return follower_; }
  // Names the ring from which the following records come.
  void set_source(ir::RecordSource& source) { source_ = &source; }
  // `schema` is null for a system call.
  void read(std::span<const int64_t> record, Snapshot chunks, const RecordSchema* schema, Event& event);

  // Call this for each event that is shown with a truncated stack.
  void count_truncation(const Event& event);
  void add_shortfalls(RunFacts& facts);

 private:
  StackFollower follower_;
  ir::RecordSource* source_ = nullptr;
  std::vector<CodePlace> places_;
  absl::node_hash_map<CodePlace, EventFrame> frames_;
  // Why and where stacks have been truncated, by the frame in which they ended.
  absl::flat_hash_map<const EventFrame*, std::pair<Truncation, CodePlace>> causes_;
  Truncations truncations_;
};

}  // namespace sonde
