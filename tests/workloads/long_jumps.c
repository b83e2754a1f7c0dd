// longjmp over hooked frames, more often than any stack of frame records could hold.
#include <setjmp.h>

#include "workload.h"

static jmp_buf plain;
static sigjmp_buf with_mask;

OUT_OF_LINE void descend(int depth, int masked) {
  TALLY();
  if (depth > 0) descend(depth - 1, masked);
  if (depth == 0 && masked) siglongjmp(with_mask, 2);
  if (depth == 0) longjmp(plain, 1);
  BARRIER();
}

OUT_OF_LINE void landed(void) { TALLY(); }

OUT_OF_LINE int jumps_back(void) {
  TALLY();
  if (sigsetjmp(with_mask, 1) == 0) descend(3, 1);
  return 7;
}

int main(void) {
  for (volatile int i = 0; i < 100000; ++i) {
    if (setjmp(plain) == 0) descend(9, 0);
    landed();
  }
  for (int i = 0; i < 100; ++i) CHECK(jumps_back() == 7);
  state_tallies();
}
