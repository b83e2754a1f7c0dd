// usage: threads COUNT N. Each of COUNT threads calls a tiny function N times. Prints the time per call.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { kMostThreads = 64 };

static long calls;

__attribute__((noinline)) long leaf(long x) {
  volatile long y = x;
  return y * 5 + 1;
}

static void* run(void* unused) {
  for (long i = 0; i < calls; i++) leaf(i);
  return unused;
}

int main(int argc, char** argv) {
  const int count = argc == 3 ? atoi(argv[1]) : 0;
  if (count < 1 || count > kMostThreads) return 2;
  calls = atol(argv[2]);
  pthread_t threads[kMostThreads];
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, run, NULL);
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
  clock_gettime(CLOCK_MONOTONIC, &end);
  printf("ns/call %.1f\n", ((end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec) / calls);
  return 0;
}
