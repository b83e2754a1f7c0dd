// A thousand short-lived threads, several at a time, with hooked calls in their key destructors.
#include <pthread.h>

#include "workload.h"

enum { kBatches = 100, kAtOnce = 10 };

static pthread_key_t key;

OUT_OF_LINE void work(void) { TALLY(); }

OUT_OF_LINE void destroy(void* value) {
  TALLY();
  (void)value;
  work();
}

OUT_OF_LINE void* run(void* value) {
  TALLY();
  CHECK(pthread_setspecific(key, &key) == 0);
  for (int i = 0; i < 1000; ++i) work();
  return value;
}

int main(void) {
  CHECK(pthread_key_create(&key, destroy) == 0);
  for (int batch = 0; batch < kBatches; ++batch) {
    pthread_t threads[kAtOnce];
    for (int i = 0; i < kAtOnce; ++i) CHECK(pthread_create(&threads[i], NULL, run, &threads[i]) == 0);
    for (int i = 0; i < kAtOnce; ++i) {
      void* result = NULL;
      CHECK(pthread_join(threads[i], &result) == 0 && result == &threads[i]);
    }
  }
  state_tallies();
}
