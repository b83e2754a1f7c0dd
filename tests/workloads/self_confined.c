// usage: self_confined strict|denies
//
// With `strict` it enters seccomp's strict mode, says so, and is killed for a call that the mode forbids.
// With `denies` it has a filter refuse getppid(), and makes that call five times.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "workload.h"

int main(int count, char** words) {
  CHECK(count == 2);
  if (strcmp(words[1], "strict") == 0) {
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0 && write(STDOUT_FILENO, "confined\n", 9) == 9);
    syscall(SYS_getppid);
    syscall(SYS_exit, write(STDOUT_FILENO, "escaped\n", 8));
  }
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getppid, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
  for (int i = 0; i < 5; ++i) CHECK(syscall(SYS_getppid) == -1 && write(STDOUT_FILENO, "denied\n", 7) == 7);
}
