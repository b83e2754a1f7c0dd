// usage: asked_about HOW [ARGUMENTS]. Has what scripts ask about, and states the answers.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/sdt.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

enum { kRounds = 2000 };

struct Pair {
  long first, second;
};
struct Triple {
  long first, second, third;
};
struct __attribute__((packed)) Packed {
  char first;
  int second;
};
struct Point {
  double x, y;
};

static int stock[3] = {11, 22, 33};

OUT_OF_LINE struct Pair make_pair(long seed) { return (struct Pair){seed, 2 * seed}; }
OUT_OF_LINE struct Triple make_triple(long seed) { return (struct Triple){seed, 2 * seed, 3 * seed}; }
OUT_OF_LINE struct Packed make_packed(int seed) { return (struct Packed){1, seed}; }
OUT_OF_LINE struct Point make_point(double seed) { return (struct Point){seed, -seed}; }

OUT_OF_LINE void restock(int more) {
  stock[1] += more;
  BARRIER();
  DTRACE_PROBE1(shop, counted, stock[1]);
}

OUT_OF_LINE void step(long number) { TALLY(); }

OUT_OF_LINE long mix(long a, long b, long c) { return a ^ b ^ c; }

// Each of the thread's steps is followed by a system call that has the same number as its argument.
static void* alternate(void* unused) {
  for (long number = 0; number < kRounds; ++number) {
    step(number);
    syscall(SYS_getpgid, 1000000000 + number);
  }
  return unused;
}

static void alternate_in_a_family(void) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, alternate, NULL) == 0);
  alternate(NULL);
  CHECK(pthread_join(thread, NULL) == 0);
  if (fork() == 0) _exit(alternate(NULL) != NULL);
  CHECK(wait(NULL) > 0);
  state("rounds", 3L * kRounds);
}

// Each child loads a library of its own, most likely at the same address, and has it call back.
static void load_in_children(char** libraries) {
  for (; *libraries != NULL; ++libraries) {
    if (fork() == 0) {
      void (*call)(void (*)(long)) =
          (void (*)(void (*)(long)))dlsym(dlopen(*libraries, RTLD_NOW), "call_back");
      CHECK(call != NULL);
      call(step);
      _exit(0);
    }
    CHECK(wait(NULL) > 0);
  }
}

OUT_OF_LINE pid_t forks(long number) {
  const pid_t child = fork();
  BARRIER();
  return child;
}

static void forbid_asking_for_numbers(void) {
  struct sock_filter code[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                               BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getppid, 2, 0),
                               BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_geteuid, 1, 0),
                               BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                               BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
  const struct sock_fprog filter = {sizeof code / sizeof *code, code};
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

static void state_own_numbers(int is_confined) {
  CHECK(setpgid(0, 0) == 0);
  if (getuid() == 0) CHECK(setresgid(11, 12, 0) == 0 || getgid() == 0);
  if (getuid() == 0) CHECK(setresuid(0, 14, 0) == 0 || geteuid() == 0);
  printf("%d %d %d %d %d %d %d\n", getppid(), getpgrp(), getsid(0), getuid(), geteuid(), getgid(), getegid());
  if (is_confined) forbid_asking_for_numbers();
  step(0);
}

int main(int count, char** words) {
  CHECK(count > 1);
  if (strcmp(words[1], "numbers") == 0) state_own_numbers(count > 2);
  if (strcmp(words[1], "alternate") == 0) alternate_in_a_family();
  if (strcmp(words[1], "load") == 0) load_in_children(words + 2);
  if (strcmp(words[1], "fork") == 0 && forks(7) != 0) CHECK(wait(NULL) > 0);
  if (strcmp(words[1], "values") == 0) {
    CHECK(make_pair(5).second == 10 && make_triple(7).third == 21 && make_point(1).y < 0);
    CHECK(make_packed(9).second == 9);
    restock(20);
    state("stock", stock[1]);
  }
  for (int i = 2; strcmp(words[1], "mix") == 0 && i + 2 < count; ++i)
    mix(strtol(words[i], NULL, 10), strtol(words[i + 1], NULL, 10), strtol(words[i + 2], NULL, 10));
}
