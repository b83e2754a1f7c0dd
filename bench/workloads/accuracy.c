// usage: accuracy [STEPS]. Two functions of about 10 us: one with no calls, and one made of calls of about
// 200 ns. Each runs in turns with a twin that is never hooked, whose total time this prints as the true
// answer. Without STEPS, it only prints how many make 200 ns here.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { kRounds = 200, kCalls = 100, kPieces = 50 };

static volatile unsigned long state;
static long piece_steps = 1000;

// A chain of slow, dependent steps, whose time depends neither on where its code lies nor on what shares its
// core.
static inline __attribute__((always_inline)) void work(long steps) {
  unsigned long value = state;
  for (long i = 0; i < steps; i++) value = value * value * value * value * value + 1;
  state = value;
}

static inline __attribute__((always_inline)) double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

#define FUNCTIONS(prefix)                                                           \
  __attribute__((noinline)) void prefix##piece(void) { work(piece_steps); }         \
  __attribute__((noinline)) void prefix##flat(void) { work(piece_steps* kPieces); } \
  __attribute__((noinline)) void prefix##nested(void) {                             \
    for (int i = 0; i < kPieces; i++) prefix##piece();                              \
  }

FUNCTIONS(hooked_)
FUNCTIONS(twin_)

static double timed(void (*function)(void)) {
  const double start = now();
  for (int i = 0; i < kCalls; i++) function();
  return now() - start;
}

static long steps_in_200_ns(void) {
  double fastest = 1e18;
  for (int i = 0; i < 20; i++) {
    const double took = timed(twin_piece);
    if (took < fastest) fastest = took;
  }
  return (long)(piece_steps * 200.0 * kCalls / fastest) + 1;
}

int main(int count, char** words) {
  if (count < 2) return printf("%ld\n", steps_in_200_ns()) < 0;
  piece_steps = atol(words[1]);
  double flat = 0;
  double nested = 0;
  for (int round = 0; round < kRounds; round++) {
    flat += timed(twin_flat);
    timed(hooked_flat);
    nested += timed(twin_nested);
    timed(hooked_nested);
  }
  printf("hooked_flat %.0f\nhooked_nested %.0f\n", flat, nested);
  return 0;
}
