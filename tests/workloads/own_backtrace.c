// Takes a backtrace of itself two calls deep, and then returns from both.
#include <execinfo.h>

#include "workload.h"

OUT_OF_LINE void taker_of_backtrace(void) {
  TALLY();
  void* frames[32];
  CHECK(backtrace(frames, 32) > 2);
}

OUT_OF_LINE void caller_of_backtrace(void) {
  taker_of_backtrace();
  TALLY();
}

int main(void) {
  caller_of_backtrace();
  state_tallies();
}
