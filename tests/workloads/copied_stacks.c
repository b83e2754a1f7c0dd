// Continuations made by copying the stack, as greenlet and call/cc do: one call returns many times, and
// other calls use its addresses in between.
#include <setjmp.h>
#include <string.h>

#include "workload.h"

static jmp_buf continuation;
static char saved[1 << 16];
static char* base;
static char* limit;
static int returns;

OUT_OF_LINE void save_stack(void) {
  limit = __builtin_frame_address(0);
  for (size_t i = 0; limit + i < base; ++i) saved[i] = ((volatile char*)limit)[i];
}

OUT_OF_LINE int capture(int depth) {
  TALLY();
  int result = 1;
  if (depth > 0) result += capture(depth - 1);
  if (depth == 0 && _setjmp(continuation) == 0) save_stack();
  BARRIER();
  return result;
}

OUT_OF_LINE void overwrite(int depth) {
  TALLY();
  if (depth > 0) overwrite(depth - 1);
  BARRIER();
}

OUT_OF_LINE void put_back(void) {
  for (size_t i = 0; limit + i < base; ++i) ((volatile char*)limit)[i] = saved[i];
  _longjmp(continuation, 1);
}

OUT_OF_LINE void reinstate(void) {
  char room[sizeof saved];
  __asm__ volatile("" : : "r"(room) : "memory");
  put_back();
  BARRIER();
}

int main(void) {
  base = __builtin_frame_address(0);
  CHECK(capture(5) == 6);
  overwrite(20);
  if (++returns < 10) reinstate();
  printf("returned %d times\n", returns);
  state_tallies();
}
