// Takes a backtrace of itself and lists its objects, two calls deep, and then returns from both.
#define _GNU_SOURCE
#include <execinfo.h>
#include <link.h>

#include "workload.h"

static int stop_at_first(struct dl_phdr_info* object, size_t size, void* unused) { return 1; }

OUT_OF_LINE void taker_of_backtrace(void) {
  TALLY();
  void* frames[32];
  CHECK(backtrace(frames, 32) > 2 && dl_iterate_phdr(stop_at_first, NULL) == 1);
}

OUT_OF_LINE void caller_of_backtrace(void) {
  taker_of_backtrace();
  TALLY();
}

int main(void) {
  caller_of_backtrace();
  state_tallies();
}
