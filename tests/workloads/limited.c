// usage: limited space|data|inherited|locked|reserves CALLS [sandboxed]
//
// Lives within a limit that leaves it about 12 MiB to spare, in eight threads, which each make CALLS calls.
// With `inherited` the limit is its caller's, and with `locked` it locks its memory and checks how much is
// resident.
// With `reserves` it has no limit, and takes 40 TiB of addresses first.
// With `sandboxed` it begins by forbidding mremap, and also mlockall unless it needs that.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "workload.h"

enum {
  kMebibyte = 1 << 20,
  kThreads = 8,
  kStackSize = 1 << 17,
  kLimit = 48 * kMebibyte,
  kNeeded = 32 * kMebibyte
};

static long calls;
static pthread_barrier_t all_running;

OUT_OF_LINE void step(void) { TALLY(); }

static void* work(void* unused) {
  for (long i = 0; i < calls; ++i) step();
  pthread_barrier_wait(&all_running);
  return unused;
}

static long resident_mebibytes(void) {
  char line[256];
  FILE* status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status) != NULL && strncmp(line, "VmRSS:", 6) != 0) {
  }
  fclose(status);
  return strtol(line + 6, NULL, 10) / 1024;
}

static void forbid(unsigned call) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

int main(int count, char** words) {
  CHECK(count >= 3);
  calls = strtol(words[2], NULL, 10);
  const struct rlimit limit = {kLimit, kLimit};
  const int locks = strcmp(words[1], "locked") == 0;
  if (count > 3 && !locks) forbid(SYS_mlockall);
  if (count > 3) forbid(SYS_mremap);
  if (strcmp(words[1], "space") == 0) CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
  if (strcmp(words[1], "data") == 0) CHECK(setrlimit(RLIMIT_DATA, &limit) == 0);
  for (int i = 0; i < 40 && strcmp(words[1], "reserves") == 0; ++i)
    CHECK(mmap(NULL, 1L << 40, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED);
  if (locks) CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);

  pthread_t threads[kThreads];
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackSize);
  pthread_barrier_init(&all_running, NULL, kThreads);
  for (int i = 0; i < kThreads; ++i) CHECK(pthread_create(&threads[i], &attributes, work, NULL) == 0);
  for (int i = 0; i < kThreads; ++i) CHECK(pthread_join(threads[i], NULL) == 0);
  if (locks) {
    CHECK(resident_mebibytes() < 8);
  } else {
    CHECK(mmap(NULL, kNeeded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
  }
  state_tallies();
}
