// The stack of a sampled thread.
#pragma once

#include <sys/types.h>

#include <array>
#include <vector>

#include "base/cursor.h"

namespace sonde::patch {

constexpr uint32_t kCopiedStackSize = 12 << 10;

// A sample copies only the innermost part of the stack. The rest is read from the process, a moment later.
// Frames that far out have seldom changed by then, and is_consistent() checks that they have not.
class StackMemory {
 public:
  // `copy` began at `stack_pointer`. It is empty for a thread that is blocked.
  StackMemory(pid_t tid, uint64_t stack_pointer, Bytes copy)
      : tid_(tid), start_(stack_pointer), copy_(copy) {}

  bool read(uint64_t address, uint64_t& word);

  // The word at this address has been read, and is a frame's return address.
  void note_return_address(uint64_t address);
  // Whether the outermost return addresses of the copy are still in place, if the process had to be read.
  bool is_consistent();
  bool has_read_process() const { return !block_.empty(); }

 private:
  bool read_copy(uint64_t address, uint64_t& word) const;
  bool read_live(uint64_t address, uint64_t& word);

  pid_t tid_;
  uint64_t start_;
  Bytes copy_;
  std::array<uint64_t, 3> outermost_returns_{};
  uint64_t block_start_ = 0;
  std::vector<uint8_t> block_;
};

}  // namespace sonde::patch
