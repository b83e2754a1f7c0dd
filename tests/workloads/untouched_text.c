// Hands text in pages that it has never touched to a system call, a function and an exec.
#define _GNU_SOURCE
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

enum { kPage = 4096, kRounds = 5 };

OUT_OF_LINE void greet(const char* name) { TALLY(); }

// A fresh mapping of a file that has the text at `offset`. Each page is mapped apart, so that the kernel
// cannot bring in one together with the other.
static const char* untouched(const char* text, size_t offset) {
  const int file = memfd_create("text", 0);
  CHECK(ftruncate(file, 2 * kPage) == 0 && pwrite(file, text, strlen(text), offset) > 0);
  char* pages = mmap(NULL, 2 * kPage, PROT_READ, MAP_SHARED, file, 0);
  CHECK(pages != MAP_FAILED && mprotect(pages, kPage, PROT_READ | PROT_WRITE) == 0);
  close(file);
  return pages + offset;
}

int main(int argc, char** argv) {
  if (argc > 1) return 0;
  for (int round = 0; round < kRounds; round++) {
    // In every other round, the text goes on in a second page.
    const size_t offset = round % 2 == 0 ? 100 : kPage - 6;
    CHECK(openat(AT_FDCWD, untouched("absent-on-purpose", offset), O_RDONLY) == -1);
    greet(untouched("stranger-in-town", offset));
    const char* program = untouched("/proc/self/exe", offset);
    if (fork() == 0) {
      execl(program, "again", "and stop", NULL);
      _exit(1);
    }
    int status = 0;
    CHECK(wait(&status) > 0 && status == 0);
  }
  printf("calls rounds %d\n", kRounds);
  return 0;
}
