// Sleeps in known places. A "bounds NAME LOW HIGH" line says between which two readings of the
// workload's own clock the total time of NAME must lie, however slow the machine is.
#include <pthread.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <csetjmp>

#include "workload.h"

static long slept;
static jmp_buf escape;
static ucontext_t scheduler;
static ucontext_t context;

static inline __attribute__((always_inline)) void nap() {
  const long start = now_ns();
  usleep(10000);
  slept += now_ns() - start;
}

OUT_OF_LINE void plain() { nap(); }

OUT_OF_LINE void recursive(int depth) {
  depth > 0 ? recursive(depth - 1) : nap();
  BARRIER();
}

OUT_OF_LINE void throws() {
  nap();
  throw 1;
}

OUT_OF_LINE void jumps() {
  nap();
  longjmp(escape, 1);
}

OUT_OF_LINE void yields() {
  nap();
  swapcontext(&context, &scheduler);
  nap();
}

OUT_OF_LINE void* exits(void* /*unused*/) {
  nap();
  pthread_exit(nullptr);
}

OUT_OF_LINE void forks() {
  if (fork() == 0) {
    nap();
    _exit(0);
  }
  wait(nullptr);
  nap();
}

// Each is followed by a sleep that a frame left open would be charged for.
template <typename Action>
static inline __attribute__((always_inline)) void bound(const char* name, Action action) {
  slept = 0;
  const long start = now_ns();
  action();
  const long took = now_ns() - start;
  usleep(10000);
  printf("bounds %s %ld %ld\n", name, slept, took);
}

int main() {
  bound("plain", plain);
  bound("recursive", [] { recursive(700); });

  const long start = now_ns();
  slept = 0;
  try {
    throws();
  } catch (int) {
    const long took = now_ns() - start;
    usleep(10000);
    printf("bounds throws %ld %ld\n", slept, took);
  }

  static long jump_start = now_ns();
  slept = 0;
  if (setjmp(escape) == 0) jumps();
  const long jump_took = now_ns() - jump_start;
  usleep(10000);
  printf("bounds jumps %ld %ld\n", slept, jump_took);

  static char stack[1 << 16];
  getcontext(&context);
  context.uc_stack = {stack, 0, sizeof stack};
  context.uc_link = &scheduler;
  makecontext(&context, yields, 0);
  for (int turn = 0; turn < 2; ++turn) bound("yields", [] { swapcontext(&scheduler, &context); });

  // The child makes no hooked call, and its time belongs to the call that it inherits.
  fflush(stdout);
  const long fork_start = now_ns();
  forks();
  printf("bounds forks 30000000 %ld\n", 2 * (now_ns() - fork_start));

  bound("exits", [] {
    pthread_t thread{};
    CHECK(pthread_create(&thread, nullptr, exits, nullptr) == 0 && pthread_join(thread, nullptr) == 0);
  });
}
