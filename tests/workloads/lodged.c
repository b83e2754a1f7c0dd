// A library for lodger.c. NAME tells one build of it from another.
#include "workload.h"

#ifndef NAME
#define NAME relay
#endif

static volatile long sum;

OUT_OF_LINE void lodged_work(void) { sum += 1; }

// The kernel has a function of this name too.
OUT_OF_LINE void vfs_write(void) { sum += 2; }

static OUT_OF_LINE void NAME(void (*work)(void)) {
  work();
  BARRIER();
}

void call_back(void (*work)(void)) {
  NAME(work);
  BARRIER();
}
