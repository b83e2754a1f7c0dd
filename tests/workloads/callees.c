// Calls the same functions from several places, and counts each call by the way that it came. A name such as
// "cook>chop" stands for the calls of chop() by cook() while serve() is calling that. "served>sharpen" stands
// for the calls of sharpen() by a chop() that serve() has called itself.
#include <unistd.h>

#include "workload.h"

volatile long sink;
static int is_serving;

struct Way {
  const char* name;
  long calls;
};

static struct Way ways[16];

// This is a macro so that it is no callee itself.
#define NOTE(way)                           \
  do {                                      \
    struct Way* noted = &ways[__COUNTER__]; \
    noted->name = (way);                    \
    noted->calls += is_serving;             \
  } while (0)

OUT_OF_LINE void sharpen(void) { ++sink; }

OUT_OF_LINE long chop(long pieces, int counts) {
  if (counts) NOTE("chop>sharpen");
  sharpen();
  BARRIER();
  return pieces * 2;
}

// Its frame has a size that only the frame pointer tells.
OUT_OF_LINE void cook(long dishes) {
  volatile char pot[dishes + 1];
  pot[0] = 0;
  NOTE("cook>chop");
  sink = chop(dishes, 1) + pot[0];
}

OUT_OF_LINE long bill(int a, int b, int c, int d, int e, int f, long seventh) {
  return a + b + c + d + e + f + seventh;
}

static inline __attribute__((always_inline)) void garnish(long leaves) {
  sink = leaves;
  NOTE("garnish>sharpen");
  sharpen();
}

OUT_OF_LINE void wipe(long table) { sink = table; }

OUT_OF_LINE void serve(long table) {
  NOTE("serve>cook");
  cook(table);
  if (table % 3 == 0) {
    NOTE("serve>cook");
    cook(1);
  }
  if (table % 2 == 0) {
    NOTE("serve>chop");
    NOTE("served>sharpen");
    sink = chop(table, 0);
  }
  NOTE("serve>garnish");
  garnish(table);
  NOTE("serve>bill");
  sink = bill(1, 2, 3, 4, 5, 6, table);
  NOTE("serve>wipe");
  wipe(table);  // With optimisation, this is a tail call.
}

void attend(long table) __attribute__((alias("serve")));

int main(void) {
  for (long table = 0; table < 12; ++table) {
    is_serving = 1;
    serve(table);
    is_serving = 0;
    cook(table);
    garnish(chop(table, 0));
    wipe(bill(0, 0, 0, 0, 0, 0, -1));
    sink = getppid() + getpgid((pid_t)(table % 2 == 0 ? 0 : getpid()));
  }
  state("getppid", 12);
  state("getpgid", 12);
  state("getpid", 6);
  for (size_t i = 0; i < sizeof ways / sizeof *ways; ++i) {
    if (ways[i].name != NULL) state(ways[i].name, ways[i].calls);
  }
}
