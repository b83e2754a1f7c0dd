// A stack that a program switches to by itself. Calls nest within it, whichever threads it runs on.
#pragma once

#include <cstdint>
#include <string_view>

namespace sonde {

struct Coroutine {
  int32_t pid = 0;
  uint64_t id = 0;        // A goroutine's address, or a number for a fiber. Zero for none.
  bool is_fiber = false;  // Any coroutine other than a goroutine is a fiber.

  std::string_view kind() const { return is_fiber ? "fiber" : "goroutine"; }
};

}  // namespace sonde
