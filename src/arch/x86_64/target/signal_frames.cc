#include "target/control/signal_frames.h"

#include <sys/ucontext.h>

#include <cstddef>

namespace sonde {

std::vector<SignalFrame> find_signal_frames(std::span<const uint64_t> words, uint64_t start) {
  constexpr size_t kLink = offsetof(ucontext_t, uc_link) / sizeof(uint64_t);
  constexpr size_t kStack = offsetof(ucontext_t, uc_stack.ss_sp) / sizeof(uint64_t);
  constexpr size_t kStackSize = offsetof(ucontext_t, uc_stack.ss_size) / sizeof(uint64_t);
  constexpr size_t kRegisters = offsetof(ucontext_t, uc_mcontext.gregs) / sizeof(uint64_t);
  constexpr size_t kVectorState = offsetof(ucontext_t, uc_mcontext.fpregs) / sizeof(uint64_t);
  constexpr uint64_t kUserSegments = 0x002b'0000'0000'0033;  // ss and cs.
  constexpr uint64_t kAllFlags = 7;
  constexpr uint64_t kLargestFrame = 1024;  // The vector registers are saved just above the frame.
  std::vector<SignalFrame> frames;
  for (size_t at = 0; at + kVectorState < words.size(); ++at) {
    const uint64_t address = start + at * sizeof(uint64_t);
    // The words may run on past the stack, into the signal stack of some other thread.
    const auto is_on_signal_stack = [&](uint64_t place) {
      return place - words[at + kStack] < words[at + kStackSize];
    };
    if (is_on_signal_stack(address) && !is_on_signal_stack(start)) continue;
    if (words[at + kRegisters + REG_CSGSFS] == kUserSegments && words[at] <= kAllFlags &&
        words[at + kLink] == 0 && words[at + kVectorState] - address < kLargestFrame)
      frames.push_back({at + kRegisters + REG_RIP, at + kRegisters + REG_RSP});
  }
  return frames;
}

}  // namespace sonde
