// usage: disturbed HOW. Calls step() as fast as it can, so that it is mostly within a tracer's handler when
// something cuts in.
//   signals: a signal handler calls step() too.
//   jumps:   a signal handler leaves by siglongjmp.
//   forks:   children call it too, some of them made by vfork.
//   kills:   children that call it are stopped, and later killed, while the parent goes on.
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

enum { kInterruptions = 500, kChildren = 20, kSteps = 2000 };

static volatile sig_atomic_t interruptions;
static sigjmp_buf before_loop;

// `counts` is whether the call is among those that the workload states.
OUT_OF_LINE void step(long own_pid, long counts) { BARRIER(); }

static void take_steps(long counts) {
  const long pid = getpid();
  for (int i = 0; i < kSteps; ++i) step(pid, counts);
}

static void step_in_handler(int signal) {
  step(getpid(), 1);
  ++interruptions;
}

static void jump_from_handler(int signal) {
  if (++interruptions <= kInterruptions) siglongjmp(before_loop, 1);
}

static void stop_interrupting(void) {
  sigset_t all;
  sigfillset(&all);
  CHECK(sigprocmask(SIG_BLOCK, &all, NULL) == 0);
}

static long with_signals(void) {
  long steps = 0;
  CHECK(signal(SIGALRM, step_in_handler) != SIG_ERR);
  ualarm(200, 200);
  for (; interruptions < kInterruptions; steps += kSteps) take_steps(1);
  stop_interrupting();
  return steps + interruptions;
}

static long with_jumps(void) {
  CHECK(signal(SIGALRM, jump_from_handler) != SIG_ERR);
  if (sigsetjmp(before_loop, 1) == 0) ualarm(200, 200);
  while (interruptions < kInterruptions) take_steps(0);
  stop_interrupting();
  take_steps(1);
  return kSteps;
}

static long with_forks(void) {
  for (int i = 0; i < kChildren; ++i) {
    // NOLINTBEGIN(clang-analyzer-*fork): the child only reads its parent's memory.
    const pid_t child = i % 2 != 0 ? vfork() : fork();
    take_steps(1);
    if (child == 0) _exit(0);
    // NOLINTEND(clang-analyzer-*fork)
  }
  for (int status = 0; wait(&status) > 0;) CHECK(status == 0);
  return 2L * kChildren * kSteps;
}

static long with_kills(void) {
  for (int i = 0; i < kChildren; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      for (;;) take_steps(0);
    }
    usleep(3000);
    CHECK(kill(child, SIGSTOP) == 0 && waitpid(child, NULL, WUNTRACED) == child);
    take_steps(1);
    CHECK(kill(child, SIGCONT) == 0);
    usleep(1000);
    CHECK(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
    take_steps(1);
  }
  return 2L * kChildren * kSteps;
}

int main(int count, char** words) {
  CHECK(count == 2);
  if (strcmp(words[1], "signals") == 0) state("steps", with_signals());
  if (strcmp(words[1], "jumps") == 0) state("steps", with_jumps());
  if (strcmp(words[1], "forks") == 0) state("steps", with_forks());
  if (strcmp(words[1], "kills") == 0) state("steps", with_kills());
}
