// Everything that a call passes in or out, in every kind of register.
#include <complex.h>
#include <errno.h>
#include <fenv.h>
#include <immintrin.h>
#include <stdarg.h>

#include "workload.h"

struct Pair {
  long first, second;
};

struct Large {
  long words[9];
};

OUT_OF_LINE struct Pair two_registers(long value) {
  TALLY();
  return (struct Pair){value + 1, value + 2};
}

OUT_OF_LINE struct Large in_memory(struct Large large) {
  TALLY();
  large.words[8] += large.words[0];
  return large;
}

OUT_OF_LINE long double complex on_x87_stack(long double value) {
  TALLY();
  return value * 2 + value * 3 * I;
}

OUT_OF_LINE double floats(double a, double b, double c, double d, double e, double f, double g, double h) {
  TALLY();
  return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h;
}

// al tells it whether to save the vector registers.
OUT_OF_LINE double variadic(int count, ...) {
  TALLY();
  va_list values;
  va_start(values, count);
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += va_arg(values, double);
  va_end(values);
  return sum;
}

__attribute__((target("avx"))) OUT_OF_LINE __m256d wide(__m256d a, __m256d b) {
  TALLY();
  return _mm256_add_pd(a, b);
}

__attribute__((target("avx"))) OUT_OF_LINE double highest_lane(double value) {
  return wide(_mm256_set_pd(value, 0, 0, 0), _mm256_set_pd(2, 0, 0, 0))[3];
}

OUT_OF_LINE int keeps_errno(int expected) {
  TALLY();
  const int seen = errno == expected;
  errno = EDOM;
  return seen;
}

OUT_OF_LINE int realigns(int size) {
  TALLY();
  _Alignas(64) volatile char aligned[64];
  volatile char sized[size];
  aligned[0] = sized[0] = 1;
  return (unsigned long)aligned % 64 == 0;
}

// Visible to its caller, which gcc's -fipa-ra lets keep values in the registers that it leaves alone.
static __attribute__((noinline)) long frugal(long value) { return value * 3 + 1; }

OUT_OF_LINE long keeps_scratch_registers(long a, long b, long c, long d, long e, long f) {
  TALLY();
  const long g = a * b;
  const long h = c * d;
  const long first = frugal(a);
  return first + frugal(b ^ first) + b + c + d + e + f + g + h;
}

#ifndef __clang__
// The static chain arrives in r10.
OUT_OF_LINE long encloses(long outer) {
  __attribute__((noipa)) long enclosed(long inner) { return outer * 10 + inner; }
  return enclosed(1) + enclosed(2);
}
#endif

int main(void) {
  CHECK(fesetround(FE_UPWARD) == 0);
  for (long i = 0; i < 100; ++i) {
    const struct Pair pair = two_registers(i);
    CHECK(pair.first == i + 1 && pair.second == i + 2);
    CHECK(in_memory((struct Large){{i, 0, 0, 0, 0, 0, 0, 0, 5}}).words[8] == i + 5);
    const long double complex number = on_x87_stack((long double)i);
    CHECK(creall(number) == 2 * i && cimagl(number) == 3 * i);
    CHECK(floats(1, 2, 3, 4, 5, 6, 7, 8) == 204 && variadic(3, 1.5, 2.5, 4.0) == 8);
    CHECK(!__builtin_cpu_supports("avx") || highest_lane(40) == 42);
    errno = ERANGE;
    CHECK(keeps_errno(ERANGE) && errno == EDOM);
    CHECK(realigns((int)i + 1));
    CHECK(keeps_scratch_registers(1, 2, 3, 4, 5, 6) == 4 + 19 + 20 + 2 + 12);
#ifndef __clang__
    CHECK(encloses(i) == 20 * i + 3);
#endif
  }
  CHECK(fegetround() == FE_UPWARD);
  state("frugal", 200);
  state_tallies();
}
