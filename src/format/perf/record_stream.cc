#include "format/perf/record_stream.h"

#include <sys/mman.h>
#include <zstd.h>

#include <algorithm>

#include "base/progress.h"
#include "base/text.h"
#include "format/perf/layout.h"

namespace sonde::perf_data {
namespace {

constexpr size_t kMostQueued = 1 << 22;
constexpr size_t kMostExpanded = size_t{1} << 30;
constexpr size_t kLargestExpansion = 256 << 20;  // The limit for one compressed record.

// The records in a file are not in time order, because the recorder copies out each CPU's ring in turn, and a
// file may be too large to sort in memory. After each pass over the rings the recorder marks the end of a
// round. By then, every record that is older than the newest of the previous round has been written. So
// records wait in a queue, and at each mark those that old are sorted and passed on.
class Stream {
 public:
  Stream(Bytes mapped, Header& header, RunFacts& facts, const RecordTaker& take)
      : mapped_(mapped), header_(header), facts_(facts), take_(take) {}

  Result<void> read(Cursor in) {
    uint64_t skipped = 0;
    while (!in.at_end()) {
      const uint64_t offset = in.position();
      const bool is_whole = has_whole_record(in);
      PerfRecord record = next_record(in);
      if (record.type == kHardwareTrace) skipped += in.bytes(record.body.read<uint64_t>()).size();
      if (!in.ok()) {
        if (is_whole || !(header_.is_pipe || header_.is_unfinished))
          return error("the record at offset {:#x} has an impossible size", offset);
        header_.is_unfinished = true;
        break;
      }
      if (record.type == kCompressed || record.type == kCompressedAligned) {
        TRY(expand(record, offset));
      } else if (!TRY(header_.take(record, in))) {
        TRY(add(record, offset));
      }
    }
    TRY(flush(UINT64_MAX));
    if (skipped != 0)
      facts_.notes.push_back(
          fmt::format("{} of hardware trace skipped; perf decodes those", counted(skipped, "byte")));
    if (header_.is_unfinished || !partial_.empty()) facts_.losses.add(Loss::cut_recording);
    return {};
  }

 private:
  struct Queued {
    uint64_t time;
    PerfRecord record;
    const Header::Event* event;
    uint64_t offset;  // Where the record, or the compressed one that held it, lies in the file.
  };

  static bool has_whole_record(Cursor in) {
    const size_t remaining = in.remaining();
    in.bytes(offsetof(perf_event_header, size));
    return remaining >= std::max<size_t>(in.read<uint16_t>(), sizeof(perf_event_header));
  }

  Result<void> add(PerfRecord& record, uint64_t offset) {
    if (record.type == kFinishedRound) return flush(std::exchange(last_round_, newest_));
    if (record.type >= kAttributes) return {};
    const Header::Event* event = header_.event_of(record);
    const uint64_t time = event != nullptr ? read_stamp(record, event->attributes).time : 0;
    if (time == 0 || time == UINT64_MAX) return take_(record, event);
    newest_ = std::max(newest_, time);
    queue_.push_back({time, record, event, offset});
    return queue_.size() < kMostQueued && expanded_bytes_ < kMostExpanded ? Result<void>{}
                                                                          : flush(UINT64_MAX);
  }

  Result<void> flush(uint64_t limit) {
    const auto by_time = [](const Queued& a, const Queued& b) { return a.time < b.time; };
    if (!std::ranges::is_sorted(queue_, by_time)) std::ranges::stable_sort(queue_, by_time);
    const auto past = std::ranges::upper_bound(queue_, limit, {}, &Queued::time);
    for (Queued& queued : std::span{queue_.begin(), past}) TRY(take_(queued.record, queued.event));
    const uint64_t passed = queue_.empty() ? 0 : queue_.back().offset;
    queue_.erase(queue_.begin(), past);
    release(queue_.empty() ? passed : std::ranges::min(queue_, {}, &Queued::offset).offset);
    return {};
  }

  void release(uint64_t offset) {
    constexpr uint64_t kStep = 4 << 20;
    for (; expanded_.size() > 1 && expanded_.front().first < offset; expanded_.pop_front())
      expanded_bytes_ -= expanded_.front().second.size();
    for (; released_ + kStep <= offset; released_ += kStep) {
      ::madvise(const_cast<uint8_t*>(&mapped_[released_]), kStep, MADV_DONTNEED);
      Progress::reach(offset, mapped_.size());
    }
  }

  // The compressed records are pieces of one stream, and a record may straddle two.
  Result<void> expand(PerfRecord& record, uint64_t offset) {
    constexpr size_t kStep = 256 << 10;
    const Bytes bytes = record.body.bytes(record.type == kCompressed ? record.body.remaining()
                                                                     : record.body.read<uint64_t>());
    TRY(record.body.status());
    if (!zstd_) zstd_.reset(ZSTD_createDCtx());
    ZSTD_inBuffer from{bytes.data(), bytes.size(), 0};
    if (expanded_bytes_ >= kMostExpanded) TRY(flush(UINT64_MAX));
    // Records without a time are never queued, so no flush would let go of their blocks.
    if (queue_.empty()) release(offset);
    size_t size = 0;
    for (bool is_full = true; is_full || from.pos < from.size;) {
      const size_t kept = partial_.size();
      partial_.resize(kept + kStep);
      ZSTD_outBuffer to{partial_.data(), partial_.size(), kept};
      if (const size_t status = ZSTD_decompressStream(zstd_.get(), &to, &from); ZSTD_isError(status))
        return error("the compressed record at offset {:#x} is damaged: {}", offset,
                     ZSTD_getErrorName(status));
      is_full = to.pos == to.size;
      size += to.pos - kept;
      if (size > kLargestExpansion)
        return error("the compressed record at offset {:#x} expands beyond the limit of {} MiB", offset,
                     kLargestExpansion >> 20);
      expanded_bytes_ += to.pos;
      const std::vector<uint8_t>& block =
          expanded_.emplace_back(offset, std::vector<uint8_t>{partial_.data(), partial_.data() + to.pos})
              .second;
      Cursor in =
          Cursor{block, "a record within the compressed one", offset}.swapped(record.body.is_swapped());
      while (has_whole_record(in)) {
        PerfRecord inner = next_record(in);
        TRY(in.status());
        TRY(add(inner, offset));
      }
      const Bytes rest = in.bytes(in.remaining());
      partial_.assign(rest.begin(), rest.end());
    }
    return {};
  }

  Bytes mapped_;
  Header& header_;
  RunFacts& facts_;
  const RecordTaker& take_;
  std::vector<Queued> queue_;
  uint64_t newest_ = 0;
  uint64_t last_round_ = 0;
  uint64_t released_ = 0;
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> zstd_{nullptr, ZSTD_freeDCtx};
  std::deque<std::pair<uint64_t, std::vector<uint8_t>>> expanded_;
  size_t expanded_bytes_ = 0;
  std::vector<uint8_t> partial_;
};

}  // namespace

Result<void> read_records(Bytes mapped, Cursor records, Header& header, RunFacts& facts,
                          const RecordTaker& take) {
  return Stream{mapped, header, facts, take}.read(records);
}

}  // namespace sonde::perf_data
