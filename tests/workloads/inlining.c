// One function that is inlined at two places and called at one, and one that is only ever inlined.
#include "workload.h"

static volatile int sink;

static inline __attribute__((always_inline)) void partly(int value) { sink = value * 3; }
static inline __attribute__((always_inline)) void wholly(int value) { sink = value * 5; }

static void (*volatile by_pointer)(int) = partly;

int main(void) {
  partly(sink);
  wholly(sink);
  partly(sink);
  by_pointer(sink);
  state("partly", 1);
}
