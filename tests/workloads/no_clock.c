// usage: no_clock strict|tsc. Makes rdtsc fault, by either means, and goes on calling. With tsc it then naps.
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "workload.h"

OUT_OF_LINE void after(void) { CHECK(write(STDOUT_FILENO, "calls after 1\n", 14) == 14); }

OUT_OF_LINE void naps(void) { CHECK(usleep(30000) == 0); }

OUT_OF_LINE void denies(int strict) {
  CHECK((strict ? prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) : prctl(PR_SET_TSC, PR_TSC_SIGSEGV)) == 0);
}

int main(int count, char** words) {
  const int strict = count > 1 && words[1][0] == 's';
  after();
  denies(strict);
  for (int i = 0; i < 14; ++i) after();
  if (!strict) naps();
  syscall(SYS_exit, 0);
}
