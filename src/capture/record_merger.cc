#include "capture/record_merger.h"

#include <algorithm>

#include "ir/core/record.h"

namespace sonde {

size_t RecordMerger::drain(std::optional<Clock::time_point> horizon) {
  constexpr size_t kMostAtOnce = 1 << 16;
  const int64_t limit = horizon ? nanoseconds_of(*horizon) : INT64_MAX;
  for (const RingSource* source : sources_) {
    for (ir::RecordSource* ring : source->rings()) {
      if (std::ranges::count(feeds_, ring, &Feed::source) == 0) feeds_.push_back({ring});
    }
  }
  for (Feed& feed : feeds_) {
    if (!horizon) feed.source->close();
    if (feed.head.empty()) feed.head = feed.source->next();
  }
  size_t taken = 0;
  // Without a bound, records that have no times would keep this loop going for as long as they come.
  for (; !horizon || taken < kMostAtOnce; ++taken) {
    Feed* feed = earliest(limit);
    if (feed == nullptr) break;
    const auto lost = static_cast<uint32_t>(feed->head[ir::record::kHead] >> ir::record::kLostShift);
    if (const auto more = static_cast<int32_t>(lost - feed->marked); more > 0)
      mark(*feed, feed->marked + more, time_of(*feed, limit));
    take_(*feed->source, feed->head);
    feed->head = feed->source->next();
  }
  for (Feed& feed : feeds_) {
    if (feed.head.empty()) mark(feed, feed.source->losses().count(Loss::lost_events), Clock::now_ns());
  }
  return taken;
}

Losses RecordMerger::losses() const {
  Losses all;
  for (const Feed& feed : feeds_) all.add(feed.source->losses());
  return all;
}

// A time far ahead is another clock's, or damage, and must not hold up what follows it.
int64_t RecordMerger::time_of(const Feed& feed, int64_t limit) {
  const int64_t time = feed.head.size() > ir::record::kTime ? feed.head[ir::record::kTime] : 0;
  constexpr std::chrono::nanoseconds kFarAhead = std::chrono::hours{1};
  return time > limit && time - limit > kFarAhead.count() ? limit : time;
}

RecordMerger::Feed* RecordMerger::earliest(int64_t limit) {
  Feed* best = nullptr;
  for (Feed& feed : feeds_) {
    if (!feed.head.empty() && time_of(feed, limit) <= (best != nullptr ? time_of(*best, limit) : limit))
      best = &feed;
  }
  return best;
}

void RecordMerger::mark(Feed& feed, uint64_t lost, int64_t time) {
  if (lost > feed.marked) lose_(lost - std::exchange(feed.marked, lost), time);
}

}  // namespace sonde
