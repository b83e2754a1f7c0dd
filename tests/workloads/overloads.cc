// Takes 3 page faults in one overload of fill, 5 in the other, and 7 in fill_once, each at its own
// instruction.
#include <sys/mman.h>

#include "workload.h"

constexpr long kPage = 4096;

template <int Pages>
__attribute__((always_inline)) inline void touch(volatile char* memory) {
  if constexpr (Pages > 0) {
    *memory = 1;
    touch<Pages - 1>(memory + kPage);
  }
}

OUT_OF_LINE void fill(char* memory) { touch<3>(memory); }
OUT_OF_LINE void fill(long* memory) { touch<5>(reinterpret_cast<char*>(memory)); }
OUT_OF_LINE void fill_once(char* memory) { touch<7>(memory); }

int main() {
  auto* memory = static_cast<char*>(
      mmap(nullptr, 15 * kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  CHECK(memory != MAP_FAILED);
  fill(memory);
  fill(reinterpret_cast<long*>(memory + 3 * kPage));
  fill_once(memory + 8 * kPage);
}
