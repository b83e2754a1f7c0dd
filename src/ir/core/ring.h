// A ring of events in shared memory, from many writers to one reader.
//
// A writer may be a signal handler, or may be killed at any moment, so writers cannot take a lock. Each
// reserves its words by compare-and-swap, fills them, and stores the event's header last. The header holds
// the length and a tag made from the position, which tells it from what an earlier lap left there. The traced
// program can overwrite the memory, so the reader trusts nothing in it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "port/machine.h"

namespace sonde::ir {

class Ring {
 public:
  static constexpr size_t kHeaderWords = 512;

  // What the writers count for the reader.
  enum class Tally : size_t { lost_events, lost_ends, waits, unreadable_filters, foreign_calls };
  static constexpr uint32_t kTallyKinds = 5;

  constexpr Ring() = default;
  // `memory` begins as zeros, and holds kHeaderWords and then `capacity` words, a power of two.
  Ring(uint64_t* memory, size_t capacity) : memory_(memory), capacity_(capacity) {}

  size_t capacity() const { return capacity_; }
  // Where the next event would start, in words.
  size_t next_place() const { return shared(kReserved).load(std::memory_order_relaxed) & (capacity_ - 1); }

  // An event that has its place in the ring, and that the reader must wait for.
  struct Draft {
    uint64_t start;
    uint64_t length;  // It includes the header, and is zero if there was no room.
  };

  // Copies an event into the ring. A writer may have mapped only the first `reachable` words. It then skips
  // the rest of the lap rather than go beyond those, and records where it did so for the reader.
  Draft draft(const int64_t* words, size_t count, size_t reachable = SIZE_MAX) {
    uint64_t reserved = shared(kReserved).load();
    uint64_t start = 0;
    do {
      const bool fits = reachable >= capacity_ || (reserved & (capacity_ - 1)) + count + 1 <= reachable;
      start = fits ? reserved : next_lap(reserved);
      if (count >= reachable || start + count + 1 > consumed() + capacity_) return {};
    } while (!shared(kReserved).compare_exchange_weak(reserved, start + count + 1));
    if (start != reserved) shared(kSkippedFrom).store(reserved);
    for (size_t i = 0; i < count; ++i)
      cell(start + 1 + i).store(static_cast<uint64_t>(words[i]), std::memory_order_relaxed);
    // The reader may still have the lines that come next, and an atomic instruction would wait for each.
    for (size_t i = 0; i <= count; i += kLineWords)
      port::prefetch_for_write(memory_ + kHeaderWords + ((start + kPrefetchWords + i) & (capacity_ - 1)));
    return {start, count + 1};
  }

  void publish(Draft draft) {
    cell(draft.start).store(tag_of(draft.start) | draft.length, std::memory_order_release);
  }

  // The place cannot be given back, so the reader gets an event whose first word is kWithdrawn.
  static constexpr int64_t kWithdrawn = -1;
  void withdraw(Draft draft) {
    cell(draft.start + 1).store(static_cast<uint64_t>(kWithdrawn), std::memory_order_relaxed);
    publish(draft);
  }

  // Returns false if there is no room.
  bool write(const int64_t* words, size_t count, size_t reachable = SIZE_MAX) {
    const Draft made = draft(words, count, reachable);
    if (made.length != 0) publish(made);
    return made.length != 0;
  }

  // Positions in the stream, in words: the end of what writers have reserved, and of what read() has
  // returned.
  uint64_t reserved() const { return shared(kReserved).load(); }
  uint64_t position() const { return read_; }

  // The number of words that the reader has given back to the writers so far.
  uint64_t consumed() const { return shared(kRead).load(std::memory_order_acquire); }
  std::atomic_ref<uint64_t> tally(Tally which) const { return shared(kTallies + static_cast<size_t>(which)); }

  int64_t* tallies() const { return reinterpret_cast<int64_t*>(memory_ + kTallies); }

  // Copies out the next event, cut to `most` words, and returns its length, or -1 if no event is complete.
  ptrdiff_t read(int64_t* words, size_t most) {
    if (length_at(read_) == 0 && read_ != 0 && shared(kSkippedFrom).load() == read_) read_ = next_lap(read_);
    const ptrdiff_t count = take(read_, words, most);
    // The reader publishes its position seldom, because each store takes a cache line from the writers.
    if (read_ != released_ && (count < 0 || read_ - released_ > capacity_ / 16)) {
      released_ = read_;
      shared(kRead).store(released_, std::memory_order_release);
    }
    return count;
  }

  // Whether a writer has reserved an event that read() has not returned.
  bool is_unfinished() const { return shared(kReserved).load() != read_; }

  // Events that the reader has passed over because they were unfinished.
  struct Gap {
    uint64_t start;
    uint64_t end;
  };

  // Passes over an event whose writer has died or been stopped, to the next whole one or to the end.
  Gap skip_unfinished() {
    const uint64_t start = read_;
    const uint64_t reserved = shared(kReserved).load();
    while (read_ - start < capacity_ && read_ != reserved && length_at(read_) == 0) ++read_;
    return {start, read_};
  }

  // As read(), for the first event of a gap, if its writer has finished since. Other writers may be about to
  // overwrite it, so it counts only if is_intact() holds for the gap afterwards.
  ptrdiff_t read_late(Gap& gap, int64_t* words, size_t most) const { return take(gap.start, words, most); }
  bool is_intact(Gap gap) const { return reserved() - gap.start <= capacity_; }

 private:
  // The writers' words and the reader's are on different cache lines.
  static constexpr size_t kReserved = 0;
  static constexpr size_t kSkippedFrom = 1;
  static constexpr size_t kRead = 8;
  static constexpr size_t kTallies = 16;
  static constexpr size_t kLineWords = 8;
  static constexpr size_t kPrefetchWords = 16 * kLineWords;
  static constexpr uint64_t kLengthMask = (1 << 24) - 1;

  // The tag in an event's header depends on its position, so the reader need not clear what it has read.
  static uint64_t tag_of(uint64_t position) { return (position + 1) * 0x9e3779b97f4a7c15 & ~kLengthMask; }

  uint64_t next_lap(uint64_t position) const { return (position | (capacity_ - 1)) + 1; }

  uint64_t length_at(uint64_t position) const {
    const uint64_t length = cell(position).load(std::memory_order_acquire) ^ tag_of(position);
    return length <= kLengthMask && length <= capacity_ ? length : 0;
  }

  ptrdiff_t take(uint64_t& position, int64_t* words, size_t most) const {
    const uint64_t length = length_at(position);
    for (uint64_t i = 1; i < length && i <= most; ++i)
      words[i - 1] = static_cast<int64_t>(cell(position + i).load(std::memory_order_relaxed));
    position += length;
    return static_cast<ptrdiff_t>(length <= most ? length : most + 1) - 1;
  }

  std::atomic_ref<uint64_t> shared(size_t index) const { return std::atomic_ref{memory_[index]}; }
  std::atomic_ref<uint64_t> cell(uint64_t position) const {
    return shared(kHeaderWords + (position & (capacity_ - 1)));
  }

  uint64_t* memory_ = nullptr;
  size_t capacity_ = 0;
  uint64_t read_ = 0;
  uint64_t released_ = 0;
};

}  // namespace sonde::ir
