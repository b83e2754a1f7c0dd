// Installs a seccomp filter that kills for system calls that only a tracer's agent would make here.
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "workload.h"

#define KILL_FOR(number) \
  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)

OUT_OF_LINE void* confined(void* value) {
  TALLY();
  return value;
}

int main(void) {
  struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                                KILL_FOR(SYS_socket),
                                KILL_FOR(SYS_open),
                                KILL_FOR(SYS_gettid),
                                KILL_FOR(SYS_getpid),
                                KILL_FOR(SYS_tgkill),
                                KILL_FOR(SYS_prctl),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
  CHECK(dlopen("libm.so.6", RTLD_NOW) != NULL);
  for (int i = 0; i < 5; ++i) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, confined, NULL) == 0 && pthread_join(thread, NULL) == 0);
  }
  state_tallies();
}
