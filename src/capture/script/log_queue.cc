#include "capture/script/log_queue.h"

#include <algorithm>

namespace sonde {

// Reads until each empty ring has been found so after the latest log was read. Returns false if one of them
// has a log that is still being written, which may be the earliest.
bool LogQueue::read_heads() {
  bool is_held_up = false;
  for (bool has_read = true; std::exchange(has_read, false);) {
    is_held_up = false;
    for (Feed& feed : feeds_) {
      if (!feed.head.empty()) continue;
      const uint64_t end = feed.ring->reserved();
      feed.head_start = feed.ring->consumed();
      feed.head = feed.ring->next();
      has_read |= !feed.head.empty();
      is_held_up |= feed.head.empty() && feed.ring->consumed() < end && !is_closed_;
    }
  }
  return !is_held_up;
}

std::optional<LogQueue::Log> LogQueue::next() {
  if (feeds_.size() == 1) {
    const std::span<const int64_t> words = feeds_.front().ring->next();
    return !words.empty() ? std::optional{Log{feeds_.front().engine, words}} : std::nullopt;
  }
  if (!read_heads()) return std::nullopt;
  const auto time_of = [](const Feed& feed) {
    return feed.head.size() > ir::record::kTime ? feed.head[ir::record::kTime] : 0;
  };
  Feed* earliest = nullptr;
  for (Feed& feed : feeds_) {
    if (!feed.head.empty() && (earliest == nullptr || time_of(feed) < time_of(*earliest))) earliest = &feed;
  }
  if (earliest == nullptr) return std::nullopt;
  return Log{earliest->engine, std::exchange(earliest->head, {})};
}

uint64_t LogQueue::end_of(script::Engine engine) const {
  const auto feed = std::ranges::find(feeds_, engine, &Feed::engine);
  return feed != feeds_.end() ? feed->ring->reserved() : 0;
}

uint64_t LogQueue::left_before(script::Engine engine, uint64_t end) const {
  const auto feed = std::ranges::find(feeds_, engine, &Feed::engine);
  if (feed == feeds_.end()) return 0;
  return end - std::min(end, feed->head.empty() ? feed->ring->consumed() : feed->head_start);
}

}  // namespace sonde
