// Functions that gcc -O2 clones and splits. Each call must count once, under the name in the source.
#include "workload.h"

static volatile int sink;

// Becomes .constprop or .isra.
static __attribute__((noinline)) int specialised(const int* value, int factor) {
  return *value * factor + sink;
}

// Its head is inlined into direct callers, and its tail becomes .part.
int split(int value) {
  if (__builtin_expect(value <= 0, 1)) return 0;
  for (int i = 0; i < value; ++i) sink = sink * 3 + (sink >> 2) + i;
  for (int i = 0; i < value; ++i) sink = sink ^ (i * 7);
  fprintf(stderr, "%.0s%.0d", "", 0);
  fprintf(stderr, "%.0d%.0s", 0, "");
  return 1;
}

static int (*volatile by_pointer)(int) = split;

__attribute__((cold, noinline)) static void unusual(void) { sink = 1; }

// The rare branch moves to .cold.
OUT_OF_LINE int has_cold_path(int value) {
  TALLY();
  if (value % 10 == 0) {
    unusual();
    sink = value;
    unusual();
  }
  return sink + value;
}

OUT_OF_LINE int direct_caller(int value) { return split(value) + split(value + 1); }

int main(void) {
  for (int i = 0; i < 100; ++i) {
    specialised(&i, 3);
    by_pointer(i % 2);
    direct_caller(i + 1);
    has_cold_path(i);
  }
  state("specialised", 100);
  state("split", 300);
  state_tallies();
}
