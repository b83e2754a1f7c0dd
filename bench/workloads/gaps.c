// Sixteen threads wake every 200 us and call one of many functions, which are linked in as `functions`. At
// each line of input, this prints the longest time for which any thread has not run since the previous line.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

extern int (*const functions[])(int);
extern const int function_count;

static atomic_long longest_ns;

static long now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void* tick(void* unused) {
  for (long last = now_ns(), turn = 0;; ++turn) {
    usleep(200);
    functions[turn * 7919 % function_count]((int)turn);
    const long now = now_ns();
    for (long seen = longest_ns;
         now - last > seen && !atomic_compare_exchange_weak(&longest_ns, &seen, now - last);) {
    }
    last = now;
  }
  return unused;
}

static void* report(void* unused) {
  while (getchar() == '\n') {
    printf("%ld\n", atomic_exchange(&longest_ns, 0));
    fflush(stdout);
  }
  _exit(0);
  return unused;
}

// The first thread is the one that sonde borrows, so it is among those that are measured.
int main(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, report, NULL);
  for (int i = 1; i < 16; ++i) pthread_create(&thread, NULL, tick, NULL);
  tick(NULL);
}
