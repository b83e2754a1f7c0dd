// Once tiny() is hooked, the first thread cannot be stopped for a second, since it is in a vfork, and its
// other children end meanwhile. SIGCHLD is ignored, so none comes. If one did, a thread would be woken for
// it, and another would take it first. It runs until the file "enough" exists.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

static long failures;

OUT_OF_LINE void tiny(void) { BARRIER(); }

static void* wait_for_nothing(void* unused) {
  const int events = epoll_create1(0);
  for (struct epoll_event event; epoll_wait(events, &event, 1, -1) < 0;)
    __atomic_add_fetch(&failures, 1, __ATOMIC_RELAXED);
  return unused;
}

static void* take_signals(void* unused) {
  sigset_t child;
  sigemptyset(&child);
  sigaddset(&child, SIGCHLD);
  pthread_sigmask(SIG_BLOCK, &child, NULL);
  for (;;) sigtimedwait(&child, NULL, &(struct timespec){0});
  return unused;
}

int main(void) {
  enum { kBrood = 200, kGapUs = 5000 };
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, wait_for_nothing, NULL) == 0);
  CHECK(pthread_create(&thread, NULL, take_signals, NULL) == 0);
  const volatile long* const code = (const volatile long*)tiny;
  const long unhooked = *code;
  puts("ready");
  fflush(stdout);
  while (access("enough", F_OK) != 0) {
    usleep(1000);
    if (*code == unhooked) continue;
    for (int i = 0; i < kBrood; ++i) {
      if (fork() == 0) _exit(usleep(i * kGapUs));
    }
    if (vfork() == 0) _exit(usleep(kBrood * kGapUs));
    while (waitpid(-1, NULL, WNOHANG) > 0) tiny();
  }
  printf("failures %ld\n", __atomic_load_n(&failures, __ATOMIC_RELAXED));
  return 0;
}
