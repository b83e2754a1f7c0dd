// Closes descriptors in a process that sonde has forked, so that it holds nobody's pipe or probe open.
#pragma once

#include <unistd.h>

#include <span>

namespace sonde {

// `kept` is sorted, and may begin with -1. sonde may have other threads, so this makes only system calls.
inline void close_all_but(std::span<const int> kept) {
  int first = 0;
  for (const int descriptor : kept) {
    if (descriptor > first)
      ::close_range(static_cast<unsigned>(first), static_cast<unsigned>(descriptor) - 1, 0);
    first = descriptor + 1;
  }
  ::close_range(static_cast<unsigned>(first), ~0U, 0);
}

}  // namespace sonde
