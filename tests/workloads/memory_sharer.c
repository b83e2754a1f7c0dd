// usage: memory_sharer stays|ends. It has a child that runs in its memory, and the word says what its first
// thread does. It runs until its input is closed.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "workload.h"

OUT_OF_LINE int await_end_of_input(void* unused) {
  char byte;
  return read(STDIN_FILENO, &byte, 1) != 0 || unused != NULL;
}

static void* share_memory(void* first_thread) {
  static _Alignas(16) char stack[1 << 16];
  if (first_thread != NULL) CHECK(pthread_join(*(pthread_t*)first_thread, NULL) == 0);
  const pid_t child = clone(await_end_of_input, stack + sizeof stack, CLONE_VM | SIGCHLD, NULL);
  CHECK(child > 0);
  printf("%d\n", child);
  fflush(stdout);
  exit(await_end_of_input(NULL));
}

int main(int count, char** words) {
  static pthread_t first;
  CHECK(count == 2);
  if (strcmp(words[1], "stays") == 0) share_memory(NULL);
  first = pthread_self();
  pthread_t other;
  CHECK(pthread_create(&other, NULL, share_memory, &first) == 0);
  pthread_exit(NULL);
}
