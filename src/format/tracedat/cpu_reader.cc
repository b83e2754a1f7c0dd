#include "format/tracedat/cpu_reader.h"

#include <unistd.h>

#include <cerrno>

#include "base/text.h"

namespace sonde::trace_dat {

// Reads the next `size` bytes of the current extent, or fewer if it ends first.
Result<Bytes> CpuReader::take(uint64_t size, std::string& into) {
  into.resize(std::min(size, left_.size));
  const ssize_t got = ::pread(file_.get(), into.data(), into.size(), static_cast<off_t>(left_.offset));
  if (got < 0) return os_error(errno, "cannot read the recording at offset {:#x}", left_.offset);
  left_ = {left_.offset + into.size(), left_.size - into.size()};
  into.resize(static_cast<size_t>(got));
  taken_ += into.size();
  return as_bytes(into);
}

Result<void> CpuReader::check_size(uint64_t block) const {
  if (block <= largest_block_) return {};
  return error("CPU {}'s block at offset {:#x} is larger than the limit of {} KiB", data_.cpu, block_offset_,
               grouped(largest_block_ >> 10));
}

Result<bool> CpuReader::next_block() {
  constexpr uint64_t kUsualBlock = 128 << 10;
  const bool big_endian = data_.pages.big_endian;
  while (left_.size == 0 || (data_.is_compressed && blocks_left_ == 0)) {
    if (next_extent_ == data_.extents.size()) return false;
    left_ = data_.extents[next_extent_++];
    if (!data_.is_compressed) continue;
    const Bytes count = TRY(take(4, stored_));
    blocks_left_ = static_cast<uint32_t>(RawRecord{count, big_endian}.number(0, 4));
  }
  block_offset_ = left_.offset;
  next_page_ = 0;
  if (!data_.is_compressed) {
    TRY(check_size(std::min<uint64_t>(data_.pages.size, left_.size)));
    TRY(take(
        std::max<uint64_t>(std::min(kUsualBlock, largest_block_) / data_.pages.size, 1) * data_.pages.size,
        block_));
    return true;
  }
  --blocks_left_;
  const RawRecord sizes{TRY(take(8, stored_)), big_endian};
  const auto [stored_size, size] = std::pair{sizes.number(0, 4), sizes.number(4, 4)};
  const bool is_cut = sizes.bytes.size() < 8 || stored_size > left_.size;
  if (is_cut && left_.offset + left_.size == static_cast<uint64_t>(::lseek(file_.get(), 0, SEEK_END)))
    return false;
  if (!is_cut) TRY(check_size(size));
  if (is_cut || !expand(compression_, TRY(take(stored_size, stored_)), size, block_))
    return error("CPU {}'s compressed block at offset {:#x} is damaged", data_.cpu, block_offset_);
  return true;
}

bool CpuReader::next_page() {
  do {
    if (page_.is_damaged()) {
      status_ = error("CPU {}'s page {} offset {:#x} is damaged: an event overruns it", data_.cpu,
                      data_.is_compressed ? "in the block at" : "at",
                      block_offset_ + (data_.is_compressed ? 0 : next_page_ - data_.pages.size));
      return false;
    }
    if (next_page_ >= block_.size()) {
      const Result<bool> has_block = next_block();
      if (!has_block) status_ = has_block.error();
      if (!has_block || !*has_block) return false;
    }
    page_ = {RawRecord{as_bytes(block_)}.part(next_page_, data_.pages.size).bytes, data_.pages};
    next_page_ += data_.pages.size;
    if (page_.dropped() != 0) dropped_ = page_.dropped();
  } while (!page_.next());
  return true;
}

}  // namespace sonde::trace_dat
