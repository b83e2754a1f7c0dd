// Prints what a program can see of how it was started.
#define _GNU_SOURCE
#include <elf.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <unistd.h>

#include "workload.h"

int main(int count, char** words, char** environment) {
  for (int i = 0; i < count; ++i) puts(words[i]);
  while (*environment != NULL) puts(*environment++);
  // As Go's runtime finds the auxiliary vector.
  const Elf64_auxv_t* entry = (const Elf64_auxv_t*)(environment + 1);
  while (entry->a_type != AT_NULL && entry->a_type != AT_PAGESZ) ++entry;
  CHECK(entry->a_un.a_val == getauxval(AT_PAGESZ));

  for (int descriptor = 0; descriptor < 1024; ++descriptor) {
    if (fcntl(descriptor, F_GETFD) != -1) printf("descriptor %d\n", descriptor);
  }
  sigset_t blocked;
  sigprocmask(SIG_BLOCK, NULL, &blocked);
  for (int number = 1; number < 32; ++number) {
    struct sigaction action;
    sigaction(number, NULL, &action);
    printf("signal %d: %d %d\n", number, sigismember(&blocked, number), action.sa_handler == SIG_IGN);
  }
  struct rlimit limit;
  getrlimit(RLIMIT_NOFILE, &limit);
  printf("files %lu\n", (unsigned long)limit.rlim_cur);
}
