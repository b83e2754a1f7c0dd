// It fills 64 MiB, computes for a while, and aborts.
#include <string.h>

#include "workload.h"

static char filled[64 << 20];

OUT_OF_LINE long tiny(long value) { return 3 * value + filled[0]; }

int main(void) {
  memset(filled, 1, sizeof filled);
  for (long i = 0; i < 50000000; ++i) CHECK(tiny(i) == 3 * i + 1);
  abort();
}
