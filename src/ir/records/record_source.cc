#include "ir/records/record_source.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/mapping.h"
#include "base/own_limits.h"
#include "ir/core/record.h"

namespace sonde::ir {

Result<std::unique_ptr<SharedRing>> SharedRing::create(size_t bytes, bool counts_stacks) {
  auto made = std::make_unique<SharedRing>();
  made->counts_stacks_ = counts_stacks;
  bytes = std::min(bytes, largest_buffer());
  const size_t size = Ring::kHeaderWords * 8 + bytes +
                      (counts_stacks ? record::kStackCounts * sizeof(record::StackCount) : 0);
  made->file_ = TRY(shared_memory_file("sonde-events", size));
  made->mapping_ = map_shared(made->file_.get(), Ring::kHeaderWords * 8 + bytes);
  void* start = made->mapping_.get();
  if (start == nullptr) return os_error(errno, "cannot map the ring of events");
  made->bytes_ = bytes;
  made->ring_ = {static_cast<uint64_t*>(start), bytes / 8};
  made->copy_ = std::make_unique_for_overwrite<int64_t[]>(bytes / 8);
  return made;
}

void SharedRing::count_unfinished_record() {
  ++ring_.tally(Ring::Tally::lost_events);
  ++unfinished_records_;
}

// A writer that was stopped may finish its record when it is continued. The record is lost if the ring has
// come round by then, or if the writer is dead.
std::span<const int64_t> SharedRing::next_late_record() {
  for (auto gap = gaps_.begin(); gap != gaps_.end();) {
    const Ring::Gap before = *gap;
    const ptrdiff_t length = ring_.read_late(*gap, copy_.get(), bytes_ / 8);
    const bool is_lost = !ring_.is_intact(before) || (length < 0 && closed_);
    if (is_lost) count_unfinished_record();
    gap = is_lost || gap->start >= gap->end ? gaps_.erase(gap) : gap + 1;
    if (!is_lost && length > 0) return {copy_.get(), static_cast<size_t>(length)};
  }
  return {};
}

std::span<const int64_t> SharedRing::next() {
  using namespace std::chrono_literals;
  constexpr size_t kMostGaps = 1024;
  for (;;) {
    if (const std::span<const int64_t> late = next_late_record(); !late.empty()) return late;
    const ptrdiff_t length = ring_.read(copy_.get(), bytes_ / 8);
    if (length >= 0 || !ring_.is_unfinished()) {
      stuck_since_.reset();
      return {copy_.get(), static_cast<size_t>(std::max<ptrdiff_t>(length, 0))};
    }
    // A record that stays unfinished must not hold up those behind it.
    const auto now = std::chrono::steady_clock::now();
    if (!stuck_since_) stuck_since_ = now;
    if (!closed_ && now - *stuck_since_ < 100ms) return {};
    stuck_since_.reset();
    const Ring::Gap gap = ring_.skip_unfinished();
    if (gap.start != gap.end) gaps_.push_back(gap);
    if (gaps_.size() > kMostGaps) {
      gaps_.erase(gaps_.begin());
      count_unfinished_record();
    }
    // A position that is a lap ahead has been overwritten by the target.
    if (gap.end - gap.start >= bytes_ / 8) return {};
  }
}

// This reads the file instead of mapping it, so that untouched pages are not allocated.
void SharedRing::for_each_count(const CountVisitor& visit) const {
  std::vector<record::StackCount> block(4096);
  const size_t size = block.size() * sizeof block[0];
  for (size_t first = 0; counts_stacks_ && first < record::kStackCounts; first += block.size()) {
    if (::pread(file_.get(), block.data(), size,
                static_cast<off_t>(Ring::kHeaderWords * 8 + bytes_ + first * sizeof block[0])) < 0)
      return;
    for (const record::StackCount& count : block) {
      if (count.hash != 0) visit(count.hash, count.calls, count.weight);
    }
  }
}

Losses SharedRing::losses() const {
  return losses_of([&](Ring::Tally which) { return ring_.tally(which).load(); });
}

Losses losses_of(const std::function<uint64_t(Ring::Tally)>& tally) {
  Losses losses;
  losses.add(Loss::lost_events, tally(Ring::Tally::lost_events));
  losses.add(Loss::lost_ends, tally(Ring::Tally::lost_ends));
  losses.add(Loss::waits_for_output, tally(Ring::Tally::waits));
  losses.add(Loss::unreadable_values, tally(Ring::Tally::unreadable_filters));
  losses.add(Loss::foreign_syscalls, tally(Ring::Tally::foreign_calls));
  return losses;
}

}  // namespace sonde::ir
