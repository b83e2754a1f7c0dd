// A line on the terminal that says how far slow work has come.
#pragma once

#include <cstdint>
#include <string>

namespace sonde {

// Only one may exist at a time. The line appears after a second, and only if standard error is a terminal.
class Progress {
 public:
  explicit Progress(std::string work);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // These two do nothing unless a Progress exists.
  static void reach(uint64_t done, uint64_t total);
  // Call this before writing to a descriptor. It removes the line if the output might show on the terminal.
  static void give_way(int fd);
};

}  // namespace sonde
