// Passes the rows of a file to system calls and to a function. Each row is a descriptor, an offset, a count,
// a whence and a name. The upper halves of the ints' registers hold rubbish, as they may.
#define _GNU_SOURCE
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "workload.h"

OUT_OF_LINE void judge(int fd, long offset, size_t count, unsigned whence, const char* newcomm) { TALLY(); }

int main(int argc, char** argv) {
  const unsigned long rubbish = 0x8123456700000000;
  FILE* rows = fopen(argv[1], "r");
  int fd;
  long offset;
  size_t count;
  unsigned whence;
  char name[16];
  while (fscanf(rows, "%d %ld %zu %u %15s", &fd, &offset, &count, &whence, name) == 5) {
    syscall(SYS_lseek, rubbish | (unsigned)fd, offset, rubbish | whence);
    syscall(SYS_readahead, (long)fd, offset, count);
    prctl(PR_SET_NAME, name);
    judge(fd, offset, count, whence, name);
  }
  return 0;
}
