// usage: sandboxed HOW POLICY
//
// Installs a seccomp filter, and then works in old threads, new threads and a child.
//   HOW     prctl or syscall: through the C library
//           inline or wrapper: by the instruction, with and without its number in sight
//           narrow: by the 32-bit system call
//           exec: before running itself again
//   POLICY  tight kills for all but what this program needs
//           growthless is the same, but allows new mappings
//           lax kills only for one argument of one call
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { kOldThreads = 8, kNewThreads = 100, kStackSize = 1 << 20, kDepth = 3000, kTreeDepth = 12 };

static pthread_barrier_t sealed;
static char stack[kStackSize] __attribute__((aligned(4096)));
static struct sock_filter rules[128];
static unsigned short rule_count;

static inline __attribute__((always_inline)) long raw_call(long number, long first, long second,
                                                           const void* third) {
  __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third) : "rcx", "r11", "memory");
  return number;
}

OUT_OF_LINE long wrapper(long number, long first, long second, const void* third) {
  return raw_call(number, first, second, third);
}

static void add(struct sock_filter rule) { rules[rule_count++] = rule; }

static void allow(const int* numbers, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    add((struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, numbers[i], 0, 1));
    add((struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  }
}

// It kills for PR_GET_NAME, in a roundabout way.
static void write_lax_policy(void) {
  const struct sock_filter lax[] = {BPF_STMT(BPF_ST, 3),
                                    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
                                    BPF_STMT(BPF_ALU | BPF_LSH | BPF_K, 12),
                                    BPF_STMT(BPF_LDX | BPF_MEM, 3),
                                    BPF_STMT(BPF_ALU | BPF_OR | BPF_X, 0),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PR_GET_NAME << 12 | SYS_prctl, 2, 0),
                                    BPF_STMT(BPF_LD | BPF_IMM, SECCOMP_RET_ALLOW),
                                    BPF_STMT(BPF_RET | BPF_A, 0)};
  for (size_t i = 0; i < COUNT(lax); ++i) add(lax[i]);
}

static void write_policy(const char* policy) {
  const int needed[] = {SYS_write,  SYS_exit, SYS_exit_group,     SYS_futex,           SYS_clone,
                        SYS_clone3, SYS_rseq, SYS_rt_sigprocmask, SYS_set_robust_list, SYS_wait4};
  const int to_load[] = {SYS_mmap,       SYS_munmap,          SYS_mprotect,    SYS_madvise,   SYS_brk,
                         SYS_execve,     SYS_openat,          SYS_read,        SYS_pread64,   SYS_close,
                         SYS_newfstatat, SYS_fstat,           SYS_access,      SYS_prlimit64, SYS_arch_prctl,
                         SYS_getrandom,  SYS_set_tid_address, SYS_rt_sigaction};
  add((struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)));
  if (strcmp(policy, "lax") == 0) {
    write_lax_policy();
  } else {
    allow(needed, COUNT(needed));
    if (strcmp(policy, "growthless") == 0) allow(to_load, COUNT(to_load));
  }
  add((struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS));
}

// All that the call is given must lie beneath 4 GiB.
static long install_as_32_bit_code(void) {
  enum { kSeccomp = 354 };
  unsigned* low = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
  CHECK(low != MAP_FAILED);
  low[0] = rule_count;
  low[1] = (unsigned)(unsigned long)memcpy(low + 2, rules, sizeof rules);
  long result = kSeccomp;
  __asm__ volatile("int $0x80"
                   : "+a"(result)
                   : "b"(SECCOMP_SET_MODE_FILTER), "c"(SECCOMP_FILTER_FLAG_TSYNC), "d"(low)
                   : "memory");
  return result;
}

static long install(const char* how) {
  const struct sock_fprog filter = {rule_count, rules};
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  if (strcmp(how, "syscall") == 0)
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter);
  if (strcmp(how, "inline") == 0)
    return raw_call(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter);
  if (strcmp(how, "narrow") == 0) return install_as_32_bit_code();
  if (strcmp(how, "wrapper") == 0) return wrapper(SYS_prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
  return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

OUT_OF_LINE void confined(void) { TALLY(); }

OUT_OF_LINE void descend(int depth) {
  TALLY();
  if (depth > 1) descend(depth - 1);
  BARRIER();
}

// Each call has a path of its own.
void right(int depth);
OUT_OF_LINE void left(int depth) {
  TALLY();
  if (depth > 0) left(depth - 1), right(depth - 1);
  BARRIER();
}
OUT_OF_LINE void right(int depth) {
  TALLY();
  if (depth > 0) left(depth - 1), right(depth - 1);
  BARRIER();
}

static void* work(void* barrier) {
  if (barrier != NULL) pthread_barrier_wait(barrier);
  confined();
  return NULL;
}

int main(int count, char** words) {
  static char output[4096];
  setvbuf(stdout, output, _IOFBF, sizeof output);
  CHECK(count == 3);
  const int has_inherited = strcmp(words[1], "again") == 0;
  write_policy(words[2]);
  if (strcmp(words[1], "exec") == 0) {
    CHECK(install("prctl") == 0);
    execl(words[0], words[0], "again", words[2], NULL);
    return errno;
  }

  // Their stacks are given to them, so that the C library needs no system call to free them.
  static char old_stacks[kOldThreads][1 << 16] __attribute__((aligned(4096)));
  pthread_t threads[kOldThreads];
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_barrier_init(&sealed, NULL, kOldThreads + 1);
  for (int i = 0; i < kOldThreads; ++i) {
    pthread_attr_setstack(&attributes, old_stacks[i], sizeof old_stacks[i]);
    CHECK(pthread_create(&threads[i], &attributes, work, &sealed) == 0);
  }
  CHECK(has_inherited || install(words[1]) == 0);
  work(&sealed);
  for (int i = 0; i < kOldThreads; ++i) CHECK(pthread_join(threads[i], NULL) == 0);
  pthread_attr_setstack(&attributes, stack, sizeof stack);
  for (int i = 0; i < kNewThreads; ++i)
    CHECK(pthread_create(threads, &attributes, work, NULL) == 0 && pthread_join(threads[0], NULL) == 0);
  descend(kDepth);
  left(kTreeDepth);
  if (strcmp(words[2], "tight") != 0) CHECK(dlopen("libresolv.so.2", RTLD_NOW) != NULL);
  state_tallies();

  const pid_t child = fork();
  if (child == 0) {
    confined();
    state_tallies();
    _exit(0);
  }
  int status = 1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}
