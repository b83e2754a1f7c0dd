// Finds the places that a thread will go back to when its signal handlers return.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace sonde {

// The indices, among the words of a stack, of the registers that the kernel has saved there.
struct SignalFrame {
  size_t pc;
  size_t sp;
};

// `words` were read from the address `start`. A frame is known by its shape, so the remains of one whose
// handler has returned are found too, for as long as nothing has overwritten them.
std::vector<SignalFrame> find_signal_frames(std::span<const uint64_t> words, uint64_t start);

}  // namespace sonde
