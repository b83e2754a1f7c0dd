// The records of a run's engines in time order.
#pragma once

#include "capture/run_loop.h"
#include "ir/records/record_source.h"

namespace sonde {

inline int64_t nanoseconds_of(Clock::time_point time) {
  return std::chrono::nanoseconds{time.time_since_epoch()}.count();
}

// Each thread's records are in order across sources, because it finishes one before it begins the next.
class RecordMerger {
 public:
  using Taker = std::function<void(ir::RecordSource&, std::span<const int64_t> record)>;
  using LossMarker = std::function<void(uint64_t events, int64_t time_ns)>;
  RecordMerger(Taker take, LossMarker lose) : take_(std::move(take)), lose_(std::move(lose)) {}

  void add(ir::RecordSource* source);
  // Takes the records from before `horizon`, or all, and yields how many.
  size_t drain(std::optional<Clock::time_point> horizon);
  Losses losses() const;

 private:
  struct Feed {
    ir::RecordSource* source;
    std::span<const int64_t> head;
    uint64_t marked = 0;
  };

  static int64_t time_of(const Feed& feed, int64_t limit);
  Feed* earliest(int64_t limit);
  void mark(Feed& feed, uint64_t lost, int64_t time);

  Taker take_;
  LossMarker lose_;
  std::vector<Feed> feeds_;
};

}  // namespace sonde
