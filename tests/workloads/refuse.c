// usage: refuse perf|both|tgkill COMMAND... Runs the command where perf_event_open, and with `both` ptrace
// too, is refused, as in a container. With `tgkill`, that call is fatal besides.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char** words) {
  if (count < 3) return 2;
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_tgkill, 0, 1),
      BPF_STMT(BPF_RET, strcmp(words[1], "tgkill") == 0 ? SECCOMP_RET_KILL_PROCESS : SECCOMP_RET_ALLOW),
      BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_perf_event_open, 1, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ, strcmp(words[1], "both") == 0 ? SYS_ptrace : SYS_perf_event_open, 0, 1),
      BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
  };
  const struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
    return 1;
  execvp(words[2], words + 2);
  return 127;
}
