// usage: crowd COUNT. Has that many threads alive at once, each of which makes a few calls.
#include <pthread.h>
#include <stdlib.h>

static pthread_barrier_t all_started;

__attribute__((noinline)) long leaf(long x) {
  volatile long y = x;
  return y * 5 + 1;
}

static void* run(void* unused) {
  for (long i = 0; i < 10; i++) leaf(i);
  pthread_barrier_wait(&all_started);
  return unused;
}

int main(int argc, char** argv) {
  const int count = argc == 2 ? atoi(argv[1]) : 0;
  pthread_attr_t small;
  if (count < 1 || pthread_attr_init(&small) != 0 || pthread_attr_setstacksize(&small, 1 << 16) != 0)
    return 2;
  pthread_t* threads = calloc(count, sizeof *threads);
  pthread_barrier_init(&all_started, NULL, count);
  for (int i = 0; i < count; i++) {
    if (pthread_create(&threads[i], &small, run, NULL) != 0) abort();
  }
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
  free(threads);
  return 0;
}
