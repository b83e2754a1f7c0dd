// Functions that are inlined in some places and called in others, and one that is only ever inlined.
#include <unistd.h>

#include "workload.h"

static volatile int sink;
static volatile int rounds = 40;

static inline __attribute__((always_inline)) void partly(int value) { sink = value * 3; }
static inline __attribute__((always_inline)) void wholly(int value) { sink = value * 5; }

// gcc -O2 inlines its first test into its callers, and keeps the rest as split.part.0.
int split(int ticket) {
  if (__builtin_expect(ticket & 3, 1)) return 0;
  for (int k = 0; k < ticket; k++) {
    if (sink == -1) printf("one %d\n", k);
    if (sink == -2) printf("two %d %d\n", k, ticket);
    if (sink == -3) fprintf(stderr, "three %d\n", k);
    if (sink == -4) fprintf(stderr, "four %d %d\n", ticket, k);
  }
  return usleep(1000) + 1;
}

OUT_OF_LINE int front(int ticket) { return split(ticket) + 5; }

OUT_OF_LINE int loops(void) {
  int sum = 0;
  for (int ticket = 0; ticket < rounds; ++ticket) sum += split(ticket);
  return sum;
}

static void (*volatile partly_by_pointer)(int) = partly;
static int (*volatile split_by_pointer)(int) = split;

int main(void) {
  partly(sink);
  wholly(sink);
  partly(sink);
  partly_by_pointer(sink);
  state("partly", 3);

  int naps = loops();
  for (int ticket = 0; ticket < rounds; ++ticket) naps += front(ticket) - 5 + split_by_pointer(ticket);
  CHECK(naps == 30);
  state("split", 120);
}
