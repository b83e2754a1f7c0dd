// One CPU's records, read a block at a time so that memory does not follow the file's size.
#pragma once

#include "format/tracedat/contents.h"

namespace sonde::trace_dat {

class CpuReader {
 public:
  // Every CPU has a block in memory at once, so they share a limit.
  CpuReader(const Fd& file, const CpuData& data, const Contents& contents)
      : file_(file),
        data_(data),
        compression_(contents.compression),
        largest_block_(std::min<uint64_t>(128 << 20, (uint64_t{1} << 30) / contents.data.size())) {}

  // Moves to the next record. It yields false at the end, and at damage, which status() then describes.
  bool next() { return page_.next() || next_page(); }
  const RingPage& page() const { return page_; }
  const CpuData& data() const { return data_; }
  // Yields how many events were lost before this record, as RingPage::dropped() counts them.
  int64_t take_dropped() { return std::exchange(dropped_, 0); }
  uint64_t bytes_taken() const { return taken_; }
  const Result<void>& status() const { return status_; }

 private:
  bool next_page();
  Result<bool> next_block();
  Result<void> check_size(uint64_t block) const;
  Result<Bytes> take(uint64_t size, std::string& into);

  const Fd& file_;
  const CpuData& data_;
  Compression compression_;
  uint64_t largest_block_;
  size_t next_extent_ = 0;
  Extent left_{};
  uint64_t taken_ = 0;
  uint32_t blocks_left_ = 0;
  uint64_t block_offset_ = 0;
  std::string stored_;
  std::string block_;
  size_t next_page_ = 0;  // An offset in `block_`.
  RingPage page_;
  int64_t dropped_ = 0;
  Result<void> status_;
};

}  // namespace sonde::trace_dat
