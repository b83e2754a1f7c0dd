// Tail calls, in a loop far longer than any stack where the compiler makes them jumps.
#include "workload.h"

#ifdef __OPTIMIZE__
enum { kSteps = 3000001 };
#else
enum { kSteps = 10001 };
#endif

int is_odd(long number);

OUT_OF_LINE int is_even(long number) {
  TALLY();
  return number == 0 ? 1 : is_odd(number - 1);
}

OUT_OF_LINE int is_odd(long number) {
  TALLY();
  return number == 0 ? 0 : is_even(number - 1);
}

OUT_OF_LINE long eight(long a, long b, long c, long d, long e, long f, long g, long h) {
  TALLY();
  return ((((((a * 10 + b) * 10 + c) * 10 + d) * 10 + e) * 10 + f) * 10 + g) * 10 + h;
}

OUT_OF_LINE long swapped(long a, long b, long c, long d, long e, long f, long g, long h) {
  TALLY();
  return eight(b, a, c, d, e, f, h, g);
}

static long (*volatile by_pointer)(long, long, long, long, long, long, long, long) = swapped;

OUT_OF_LINE long indirect(long a, long b, long c, long d, long e, long f, long g, long h) {
  TALLY();
  return by_pointer(a, b, c, d, e, f, g, h);
}

int main(void) {
  CHECK(is_odd(kSteps));
  for (int i = 0; i < 10; ++i) CHECK(indirect(1, 2, 3, 4, 5, 6, 7, 8) == 21345687);
  state_tallies();
}
