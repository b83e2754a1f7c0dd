// Makes calls in PID and time namespaces of its own, which it enters by fork alone. Each thread calls greet()
// with the id that /proc, which is still the outer namespace's, has for it.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

OUT_OF_LINE void greet(long pid, long tid) { CHECK(pid > 1 && tid > 1); }

static void* work(void* unused) {
  char link[64] = {0};
  CHECK(readlink("/proc/thread-self", link, sizeof link - 1) > 0);
  greet(strtol(link, NULL, 10), strtol(strrchr(link, '/') + 1, NULL, 10));
  return unused;
}

int main(int count, char** words) {
  work(NULL);
  if (count == 1) {
    CHECK(unshare(CLONE_NEWPID | CLONE_NEWTIME) == 0);
    FILE* offsets = fopen("/proc/self/timens_offsets", "w");
    CHECK(offsets != NULL && fputs("monotonic 100000 0\n", offsets) >= 0 && fclose(offsets) == 0);
  }
  const pid_t child = fork();
  if (child == 0) {
    pthread_t thread;
    work(NULL);
    CHECK(pthread_create(&thread, NULL, work, NULL) == 0 && pthread_join(thread, NULL) == 0);
    if (count == 1) execl(words[0], words[0], "again", NULL);
    return 0;
  }
  int status = 1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  work(NULL);
}
