// usage: unsteady MODE. It never holds still for a tracer, and runs until the file "enough" exists.
//   signal-stack: a handler interrupts it often, on a stack that was set up before any tracer came.
//   exec:         a thread other than the first runs the program again and again.
//   relay:        each of a few threads soon makes its successor and ends.
//   orphans:      the same, after the first thread has ended.
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "workload.h"

static char** arguments;

OUT_OF_LINE long descend(long depth) {
  const long below = depth == 0 ? -1 : descend(depth - 1);
  BARRIER();
  return below + 1;
}

static void work(void) {
  for (int i = 0; i < 200; ++i) CHECK(descend(5) == 5);
}

static void* work_until_enough(void* unused) {
  while (access("enough", F_OK) != 0) work();
  _exit(unused != NULL);
}

static void start_thread(void* (*body)(void*)) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, body, NULL) == 0 && pthread_detach(thread) == 0);
}

static void on_alarm(int signal) { CHECK(descend(signal) == signal); }

static void* run_again(void* unused) {
  usleep(20000);
  CHECK(execv(arguments[0], arguments) == 0);
  return unused;
}

static void* relay(void* unused) {
  work();
  start_thread(relay);
  return unused;
}

int main(int count, char** words) {
  CHECK(count == 2);
  arguments = words;
  start_thread(work_until_enough);
  if (strcmp(words[1], "signal-stack") == 0) {
    enum { kSize = 1 << 20 };
    const stack_t stack = {.ss_sp = malloc(kSize), .ss_size = kSize};
    const struct sigaction action = {.sa_handler = on_alarm, .sa_flags = SA_ONSTACK};
    CHECK(sigaltstack(&stack, NULL) == 0 && sigaction(SIGALRM, &action, NULL) == 0);
    ualarm(100, 100);
  } else if (strcmp(words[1], "exec") == 0) {
    start_thread(run_again);
  } else {
    for (int i = 0; i < 3; ++i) start_thread(relay);
  }
  puts("ready");
  fflush(stdout);
  if (strcmp(words[1], "orphans") == 0) pthread_exit(NULL);
  work_until_enough(NULL);
}
