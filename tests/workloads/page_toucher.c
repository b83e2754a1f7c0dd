// Faults in as many new pages as it is told to: `page_toucher PAGES [CPU...]` does so on each CPU in turn.
// With $CUE set, it first waits for a character on its input.
#define _GNU_SOURCE
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include "workload.h"

static inline __attribute__((always_inline)) void touch(long pages) {
  char* memory = mmap(NULL, pages * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  madvise(memory, pages * 4096, MADV_NOHUGEPAGE);
  for (long page = 0; page < pages; ++page) ((volatile char*)memory)[page * 4096] = 1;
  munmap(memory, pages * 4096);
}

OUT_OF_LINE void touch_first(long pages) { touch(pages); }
OUT_OF_LINE void touch_later(long pages) { touch(pages); }

int main(int count, char** words) {
  const long pages = atol(words[1]);
  if (getenv("CUE") != NULL) getchar();
  if (count == 2) touch_first(pages);
  for (int i = 2; i < count; ++i) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(atoi(words[i]), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    (i == 2 ? touch_first : touch_later)(pages);
  }
  state("privileged", getuid() != geteuid() || getgid() != getegid());
  return 0;
}
