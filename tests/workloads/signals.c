// Handlers that interrupt hooked calls, and the hooks themselves: on the thread's stack, on alternate
// stacks below and above it, and leaving by siglongjmp.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>

#include "workload.h"

enum { kSignals = 300, kStackSize = 64 * 1024 };

static volatile int handled;
static volatile int escaping;
static sigjmp_buf escape;

OUT_OF_LINE void in_handler(void) { TALLY(); }

OUT_OF_LINE void on_alarm(int number) {
  TALLY();
  (void)number;
  in_handler();
  ++handled;
  if (escaping) siglongjmp(escape, 1);
}

OUT_OF_LINE void busy(void) { TALLY(); }

// A jump may come between a hook's count and a tally, so this one states none.
OUT_OF_LINE void abandoned(void) { BARRIER(); }

static void allow_alarms(int how) {
  sigset_t alarm;
  sigemptyset(&alarm);
  sigaddset(&alarm, SIGALRM);
  CHECK(pthread_sigmask(how, &alarm, NULL) == 0);
}

OUT_OF_LINE void* be_interrupted(void* memory) {
  TALLY();
  const stack_t stack = {memory, memory != NULL ? 0 : SS_DISABLE, kStackSize};
  CHECK(sigaltstack(&stack, NULL) == 0);
  handled = 0;
  sigsetjmp(escape, 1);
  if (handled < kSignals) allow_alarms(SIG_UNBLOCK);
  while (handled < kSignals) escaping ? abandoned() : busy();
  allow_alarms(SIG_BLOCK);
  return NULL;
}

int main(void) {
  struct sigaction action = {.sa_handler = on_alarm, .sa_flags = SA_ONSTACK};
  CHECK(sigaction(SIGALRM, &action, NULL) == 0);
  allow_alarms(SIG_BLOCK);
  const struct itimerval often = {{0, 100}, {0, 100}};
  CHECK(setitimer(ITIMER_REAL, &often, NULL) == 0);
  static char below[kStackSize];
  char above[kStackSize];
  for (escaping = 0; escaping < 2; ++escaping) {
    be_interrupted(NULL);
    be_interrupted(below);
    be_interrupted(above);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, be_interrupted, above) == 0 && pthread_join(thread, NULL) == 0);
  }
  state_tallies();
}
