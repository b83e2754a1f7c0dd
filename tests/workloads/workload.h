// Lets a workload state its own answer. Each "calls NAME N" line that it prints adds N to what a
// profile must show for NAME.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#ifdef __clang__
#define OUT_OF_LINE __attribute__((noinline))
#else
#define OUT_OF_LINE __attribute__((noipa))
#endif

struct Tally {
  const char* name;
  long calls;
};

static struct Tally tallies[128];

// Counts a call of the enclosing function.
#define TALLY()                                                     \
  do {                                                              \
    struct Tally* tally = &tallies[__COUNTER__];                    \
    __atomic_store_n(&tally->name, &__func__[0], __ATOMIC_RELAXED); \
    __atomic_add_fetch(&tally->calls, 1, __ATOMIC_RELAXED);         \
  } while (0)

// After a call, keeps it from becoming a jump or a loop.
#define BARRIER() __asm__ volatile("" ::: "memory")

#define CHECK(condition)                                       \
  do {                                                         \
    if (!(condition)) {                                        \
      printf("failed at line %d: %s\n", __LINE__, #condition); \
      exit(1);                                                 \
    }                                                          \
  } while (0)

static inline void state(const char* name, long calls) { printf("calls %s %ld\n", name, calls); }

// Prints the tallies and starts them again.
static inline void state_tallies(void) {
  for (size_t i = 0; i < sizeof tallies / sizeof *tallies; ++i) {  // NOLINT(modernize-loop-convert): C too.
    if (tallies[i].calls != 0) state(tallies[i].name, tallies[i].calls);
    tallies[i].calls = 0;
  }
  fflush(stdout);
}

static inline __attribute__((always_inline)) long now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000L + now.tv_nsec;
}
