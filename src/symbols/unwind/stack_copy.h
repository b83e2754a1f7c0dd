// The parts of a thread's stack that were copied at one moment.
#pragma once

#include <algorithm>
#include <vector>

#include "base/cursor.h"

namespace sonde {

// A StackCopy refers to the bytes that it is given, and does not own them.
class StackCopy {
 public:
  void clear() { pieces_.clear(); }
  void add(uint64_t address, Bytes bytes) {
    if (!bytes.empty()) pieces_.emplace_back(address, bytes);
  }

  // Adds pages from a handler's event buffer, and returns how many there were. Each is an address, a size,
  // and that many bytes, padded to a word. The size is -1 for a page that could not be read.
  size_t add_pages(Cursor pages) {
    size_t count = 0;
    for (; pages.remaining() >= 2 * sizeof(uint64_t); ++count) {
      const auto address = pages.read<uint64_t>();
      const auto size = pages.read<int64_t>();
      if (size <= 0) continue;
      add(address, pages.bytes(static_cast<uint64_t>(size)));
      pages.bytes(static_cast<uint64_t>(-size) % sizeof(uint64_t));
    }
    return count;
  }

  bool has_bytes() const { return !pieces_.empty(); }

  bool read(uint64_t address, uint64_t& word) const {
    // A walk goes up the stack, so the piece of the latest read is tried first, and then those after it.
    for (size_t tried = 0; tried < pieces_.size(); ++tried, ++latest_) {
      if (latest_ >= pieces_.size()) latest_ = 0;
      const auto& [start, bytes] = pieces_[latest_];
      if (bytes.size() < sizeof word || address - start > bytes.size() - sizeof word) continue;
      std::memcpy(&word, &bytes[address - start], sizeof word);
      prefetch(bytes.subspan(address - start));
      return true;
    }
    return false;
  }

 private:
  // Another CPU has written the copy, and a walk cannot know a frame's place until it has read the frame
  // before. Asking early for the bytes ahead spares it a cache miss at each frame.
  void prefetch(Bytes ahead) const {
    constexpr size_t kReach = 2048;
    constexpr size_t kCacheLine = 64;
    const auto first = reinterpret_cast<uintptr_t>(ahead.data());
    const size_t size = std::min(ahead.size(), kReach);
    size_t done = prefetched_to_ - first <= kReach + kCacheLine ? prefetched_to_ - first : 0;
    for (; done < size; done += kCacheLine) __builtin_prefetch(&ahead[done]);
    prefetched_to_ = first + done;
  }

  std::vector<std::pair<uint64_t, Bytes>> pieces_;
  mutable size_t latest_ = 0;
  mutable uintptr_t prefetched_to_ = 0;
};

}  // namespace sonde
