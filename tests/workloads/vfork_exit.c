// A vfork child calls exit where it should call _exit. Before its parent makes another call of its own, a
// second thread starts a third.
#include <pthread.h>
#include <semaphore.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

static sem_t child_has_ended;
static sem_t third_has_begun;
static sem_t parent_has_returned;

OUT_OF_LINE void work(void) { TALLY(); }

OUT_OF_LINE void* third(void* value) {
  TALLY();
  CHECK(sem_post(&third_has_begun) == 0 && sem_wait(&parent_has_returned) == 0);
  for (int i = 0; i < 100000; ++i) work();
  return value;
}

OUT_OF_LINE void* second(void* value) {
  TALLY();
  pthread_t thread;
  CHECK(sem_wait(&child_has_ended) == 0);
  CHECK(pthread_create(&thread, NULL, third, NULL) == 0 && pthread_join(thread, NULL) == 0);
  return value;
}

OUT_OF_LINE void vforks(void) {
  TALLY();
  const pid_t child = vfork();
  if (child == 0) exit(0);
  CHECK(waitpid(child, NULL, 0) == child);
  CHECK(sem_post(&child_has_ended) == 0 && sem_wait(&third_has_begun) == 0);
}

int main(void) {
  CHECK(sem_init(&child_has_ended, 0, 0) == 0 && sem_init(&third_has_begun, 0, 0) == 0 &&
        sem_init(&parent_has_returned, 0, 0) == 0);
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, second, NULL) == 0);
  vforks();
  CHECK(sem_post(&parent_has_returned) == 0);
  for (int i = 0; i < 100000; ++i) work();
  CHECK(pthread_join(thread, NULL) == 0);
  state_tallies();
}
