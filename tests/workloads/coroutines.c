// ucontext coroutines that are switched away in the middle of hooked calls, and resumed on other threads.
#include <pthread.h>
#include <ucontext.h>

#include "workload.h"

enum { kCoroutines = 8, kTurns = 50, kStackSize = 64 * 1024 };

static ucontext_t scheduler;
static ucontext_t contexts[kCoroutines];
static long sums[kCoroutines];

OUT_OF_LINE long yield_deep(int self, int depth) {
  TALLY();
  long result = 1;
  if (depth > 0) result += yield_deep(self, depth - 1);
  if (depth == 0) CHECK(swapcontext(&contexts[self], &scheduler) == 0);
  BARRIER();
  return result;
}

OUT_OF_LINE void step(void) { TALLY(); }

OUT_OF_LINE void coroutine(int self) {
  TALLY();
  for (int turn = 0; turn < kTurns; ++turn) {
    sums[self] += yield_deep(self, self);
    step();
  }
}

OUT_OF_LINE void resume(int which) {
  TALLY();
  CHECK(swapcontext(&scheduler, &contexts[which]) == 0);
}

OUT_OF_LINE void* one_round(void* unused) {
  TALLY();
  for (int i = 0; i < kCoroutines; ++i) resume(i);
  return unused;
}

int main(void) {
  for (int i = 0; i < kCoroutines; ++i) {
    CHECK(getcontext(&contexts[i]) == 0);
    contexts[i].uc_stack.ss_sp = malloc(kStackSize);
    contexts[i].uc_stack.ss_size = kStackSize;
    contexts[i].uc_link = &scheduler;
    makecontext(&contexts[i], (void (*)(void))coroutine, 1, i);
  }
  for (int turn = 0; turn <= kTurns; ++turn) {
    pthread_t thread;
    if (turn % 2 == 0) {
      one_round(NULL);
    } else {
      CHECK(pthread_create(&thread, NULL, one_round, NULL) == 0 && pthread_join(thread, NULL) == 0);
    }
  }
  for (int i = 0; i < kCoroutines; ++i) CHECK(sums[i] == (long)kTurns * (i + 1));
  state_tallies();
}
