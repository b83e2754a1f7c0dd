// Two functions of about 10 us: one with no calls, and one made of calls of about 200 ns. Each runs in
// turns with a twin that is never hooked, whose total time this prints as the true answer.
#include <stdio.h>
#include <time.h>

enum { kRounds = 200, kCalls = 100, kPieces = 50 };

static volatile unsigned long state;
static long piece_steps = 1000;

// A chain of dependent steps, whose time does not depend on where its code lies.
static inline __attribute__((always_inline)) void work(long steps) {
  unsigned long value = state;
  for (long i = 0; i < steps; i++) value = value * 3 + (value >> 7);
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

int main(void) {
  double fastest = 1e18;
  for (int i = 0; i < 20; i++) {
    const double took = timed(twin_piece);
    if (took < fastest) fastest = took;
  }
  piece_steps = (long)(piece_steps * 200.0 * kCalls / fastest) + 1;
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
