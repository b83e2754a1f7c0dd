#include "engine/patch/sampling/stack_memory.h"

#include <algorithm>
#include <cstring>

#include "base/process_memory.h"

namespace sonde::patch {

bool StackMemory::read(uint64_t address, uint64_t& word) {
  return read_copy(address, word) || read_live(address, word);
}

bool StackMemory::read_copy(uint64_t address, uint64_t& word) const {
  if (copy_.size() < sizeof word || address - start_ > copy_.size() - sizeof word) return false;
  std::memcpy(&word, &copy_[address - start_], sizeof word);
  return true;
}

bool StackMemory::read_live(uint64_t address, uint64_t& word) {
  constexpr size_t kBlockSize = 16 << 10;
  if (block_.size() < sizeof word || address - block_start_ > block_.size() - sizeof word) {
    block_.resize(kBlockSize);
    block_.resize(read_process(tid_, address, block_.data(), block_.size()));
    block_start_ = address;
    if (block_.size() < sizeof word) return false;
  }
  std::memcpy(&word, &block_[address - block_start_], sizeof word);
  return true;
}

void StackMemory::note_return_address(uint64_t address) {
  if (uint64_t word = 0; !read_copy(address, word)) return;
  std::shift_right(outermost_returns_.begin(), outermost_returns_.end(), 1);
  outermost_returns_.front() = address;
}

bool StackMemory::is_consistent() {
  if (!has_read_process()) return true;
  return std::ranges::all_of(outermost_returns_.rbegin(), outermost_returns_.rend(), [&](uint64_t address) {
    uint64_t then = 0;
    uint64_t now = 0;
    return address == 0 || (read_copy(address, then) && read_live(address, now) && then == now);
  });
}

}  // namespace sonde::patch
