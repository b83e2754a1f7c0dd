// Where the kernel's code lies in its address space.
#pragma once

#include <algorithm>
#include <cstdint>

namespace sonde {

// How many bytes from `start` can be the kernel's image, and are no module or generated code.
constexpr uint64_t room_of_kernel_image(uint64_t start) {
  constexpr uint64_t kLongestImage = 256 << 20;
  // A randomised image may end just below these. They begin lower only if the image is always at the bottom.
  constexpr uint64_t kModules = 0xffff'ffff'c000'0000;
  return std::min(kLongestImage, start < kModules ? kModules - start : ~start);
}

}  // namespace sonde
