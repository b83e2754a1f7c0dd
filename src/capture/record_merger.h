// The records of a run's engines in time order.
#pragma once

#include "capture/live_run.h"
#include "ir/records/record_source.h"

namespace sonde {

// A source whose engines send records to rings.
class RingSource : public LiveSource {
 public:
  // A source may gain an engine, and so a ring, at any time.
  virtual std::vector<ir::RecordSource*> rings() const = 0;
};

// Each thread's records are in order across rings, because the thread finishes one record before it begins
// the next.
class RecordMerger {
 public:
  using Taker = std::function<void(ir::RecordSource&, std::span<const int64_t> record)>;
  using LossMarker = std::function<void(uint64_t events, int64_t time_ns)>;
  explicit RecordMerger(
      Taker take, LossMarker lose = [](uint64_t, int64_t) {})
      : take_(std::move(take)), lose_(std::move(lose)) {}

  void add(const RingSource& source) { sources_.push_back(&source); }
  // Takes the records from before `horizon`, or all, and yields how many.
  size_t drain(std::optional<Clock::time_point> horizon);
  Losses losses() const;

 private:
  struct Feed {
    ir::RecordSource* source;
    std::span<const int64_t> head;  // The next record, which has been read but not yet taken.
    uint64_t marked = 0;            // How many lost events have been reported.
  };

  static int64_t time_of(const Feed& feed, int64_t limit);
  Feed* earliest(int64_t limit);
  void mark(Feed& feed, uint64_t lost, int64_t time);

  Taker take_;
  LossMarker lose_;
  std::vector<const RingSource*> sources_;
  std::vector<Feed> feeds_;
};

}  // namespace sonde
