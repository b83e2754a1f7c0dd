// usage: recursion [DEPTH]. Direct and mutual recursion, 100,000 deep by default.
#include <pthread.h>

#include "workload.h"

long pong(long depth);

OUT_OF_LINE long direct(long depth) {
  TALLY();
  const long below = depth > 1 ? direct(depth - 1) : 0;
  BARRIER();
  return below + 1;
}

OUT_OF_LINE long ping(long depth) {
  TALLY();
  const long below = depth > 1 ? pong(depth - 1) : 0;
  BARRIER();
  return below + 1;
}

OUT_OF_LINE long pong(long depth) {
  TALLY();
  const long below = depth > 1 ? ping(depth - 1) : 0;
  BARRIER();
  return below + 1;
}

OUT_OF_LINE void* run(void* argument) {
  const long depth = *(long*)argument;
  CHECK(direct(depth) == depth && ping(depth) == depth);
  return NULL;
}

int main(int count, char** words) {
  long depth = count > 1 ? strtol(words[1], NULL, 10) : 100000;
  pthread_attr_t attributes;
  pthread_t thread;
  CHECK(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, 128 << 20) == 0);
  CHECK(pthread_create(&thread, &attributes, run, &depth) == 0 && pthread_join(thread, NULL) == 0);
  state_tallies();
}
