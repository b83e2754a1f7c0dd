// usage: busy_parent first|other|slow. A thread computes, or if "slow" is in a vfork, while its children end.
// Others wait in a call that any signal would make fail. SIGCHLD is ignored, so none comes. It runs until the
// file "enough" exists.
#include <pthread.h>
#include <signal.h>
#include <string.h>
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

// The children are made ahead, so that they also end while their parent is stopped or waits for a CPU.
static void* have_children(void* unused) {
  enum { kBrood = 200, kGapUs = 250 };
  long children = 0;
  puts("ready");
  fflush(stdout);
  for (; access("enough", F_OK) != 0; children += kBrood) {
    for (int i = 0; i < kBrood; ++i) {
      if (fork() == 0) _exit(usleep(20000 + i * kGapUs));
    }
    while (waitpid(-1, NULL, WNOHANG) >= 0) {
      for (int i = 0; i < 1000; ++i) tiny();
    }
  }
  printf("children %ld\nfailures %ld\n", children, __atomic_load_n(&failures, __ATOMIC_RELAXED));
  exit(0);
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

// Once tiny() is hooked, the first thread cannot be stopped for a second, since it is in a vfork, and its
// other children end meanwhile. If a signal came, one thread would be woken for it, and another would take it
// first.
static int have_children_during_vfork(void) {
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

// Only the parent and the first and last threads can be given the signal. Those two are the furthest from the
// parent in any order of attaching to threads.
int main(int count, char** words) {
  enum { kThreads = 64 };
  CHECK(count == 2);
  if (strcmp(words[1], "slow") == 0) return have_children_during_vfork();
  const int parent = strcmp(words[1], "first") == 0 ? 0 : kThreads / 2;
  sigset_t child;
  sigemptyset(&child);
  sigaddset(&child, SIGCHLD);
  pthread_t thread;
  for (int i = 1; i < kThreads; ++i) {
    pthread_sigmask(i == parent || i == kThreads - 1 ? SIG_UNBLOCK : SIG_BLOCK, &child, NULL);
    CHECK(pthread_create(&thread, NULL, i == parent ? have_children : wait_for_nothing, NULL) == 0);
  }
  (parent == 0 ? have_children : wait_for_nothing)(NULL);
}
