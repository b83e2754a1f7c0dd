// Two threads, on two CPUs if there are two, each call lseek and step() with the numbers from 0 up to the
// argument. They meet now and then, to stay abreast.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

#include "workload.h"

enum { kStride = 500 };

static cpu_set_t allowed;
static atomic_long arrivals;
static long rounds;

OUT_OF_LINE void step(long offset) { BARRIER(); }

static void take_cpu(long which) {
  if (CPU_COUNT(&allowed) < 2) return;
  int cpu = 0;
  while (!CPU_ISSET(cpu, &allowed) || which-- > 0) cpu++;
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(cpu, &one);
  sched_setaffinity(0, sizeof one, &one);
}

static void* run(void* which) {
  take_cpu((long)which);
  for (long offset = 0; offset < rounds; offset++) {
    if (offset % kStride == 0) {
      arrivals++;
      while (arrivals < 2 * (offset / kStride + 1)) sched_yield();
    }
    lseek(-1, offset, SEEK_SET);
    step(offset);
  }
  return NULL;
}

int main(int argc, char** argv) {
  rounds = atol(argv[1]);
  sched_getaffinity(0, sizeof allowed, &allowed);
  pthread_t other;
  CHECK(pthread_create(&other, NULL, run, (void*)1) == 0);
  run(0);
  CHECK(pthread_join(other, NULL) == 0);
  printf("calls steps %ld\n", 2 * rounds);
  return 0;
}
