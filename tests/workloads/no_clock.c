// usage: no_clock strict|tsc. Makes rdtsc fault, by either means, and goes on calling.
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "workload.h"

OUT_OF_LINE void after(void) { CHECK(write(STDOUT_FILENO, "after\n", 6) == 6); }

OUT_OF_LINE void denies(int strict) {
  CHECK((strict ? prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) : prctl(PR_SET_TSC, PR_TSC_SIGSEGV)) == 0);
}

int main(int count, char** words) {
  after();
  denies(count > 1 && words[1][0] == 's');
  after();
  syscall(SYS_exit, 0);
}
