// usage: hot_x86_64 SECONDS. Two threads call tiny functions until the breakpoint in hot_tiny has gone, and
// for a while after. They give up after that many seconds. The line "unprobed 1" says that the breakpoint
// went. Without SECONDS it only waits for its input to end.
#include <pthread.h>

#include "workload.h"

void hot_tiny(void);
void hot_restarting(long times);

// The first function is too short for a hook, and the second jumps back to its own entry. The kernel has to
// step the entry of either.
__asm__(
    ".text; .p2align 4\n"
    ".type hot_tiny, @function; hot_tiny: xor %eax, %eax; ret; .size hot_tiny, . - hot_tiny\n"
    ".type hot_restarting, @function; hot_restarting: cld; dec %rdi; jg hot_restarting; ret\n"
    ".size hot_restarting, . - hot_restarting");

OUT_OF_LINE static void named(void) { TALLY(); }
OUT_OF_LINE static void seldom(void) { TALLY(); }

enum { kCallsPerRound = 500, kLastRounds = 10 };
static long deadline_ns;
static long rounds;

static inline __attribute__((always_inline)) int is_probed(void) {
  return *(const volatile unsigned char*)hot_tiny == 0xcc;
}

OUT_OF_LINE static void* work(void* unused) {
  TALLY();
  for (int left = kLastRounds; left > 0; left -= !is_probed() || now_ns() > deadline_ns) {
    for (int i = 0; i < kCallsPerRound; ++i) {
      hot_tiny();
      hot_restarting(2);
      if (i % 4 == 0) named();
    }
    seldom();
    __atomic_add_fetch(&rounds, 1, __ATOMIC_RELAXED);
  }
  return unused;
}

int main(int count, char** words) {
  if (count == 1) return getchar() != EOF;
  CHECK(is_probed());
  deadline_ns = now_ns() + atol(words[1]) * 1000000000L;
  pthread_t other;
  CHECK(pthread_create(&other, NULL, work, NULL) == 0);
  work(NULL);
  CHECK(pthread_join(other, NULL) == 0);
  state("hot_tiny", rounds * kCallsPerRound);
  state("hot_restarting", rounds * kCallsPerRound);
  state_tallies();
  printf("unprobed %d\n", !is_probed());
  return 0;
}
