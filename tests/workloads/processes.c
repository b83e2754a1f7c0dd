// Every way to start a process or a program, with descriptors closed and the environment scrubbed.
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

static char* child_words[] = {NULL, "child", NULL};
static char* scrubbed[] = {"ONLY=this", NULL};

OUT_OF_LINE void work(void) { TALLY(); }

static void work_and_state(int times) {
  for (int i = 0; i < times; ++i) work();
  state_tallies();
}

static void await(pid_t child) {
  int status = 0;
  CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

// Returns in both processes.
OUT_OF_LINE pid_t forks(int raw) {
  TALLY();
  state_tallies();
  return raw ? (pid_t)syscall(SYS_fork) : fork();
}

OUT_OF_LINE void execs(int how) {
  closefrom(3);
  CHECK(execve("/no/such/program", child_words, scrubbed) == -1);
  if (how == 0) execve(child_words[0], child_words, scrubbed);
  if (how == 1) fexecve(open(child_words[0], O_RDONLY | O_CLOEXEC), child_words, scrubbed);
  if (how == 2) execveat(AT_FDCWD, child_words[0], child_words, scrubbed, 0);
  if (how == 3) syscall(SYS_execve, child_words[0], child_words, scrubbed);
  _exit(1);
}

OUT_OF_LINE void vforks(void) {
  TALLY();
  const pid_t child = vfork();
  if (child == 0) execs(0);
  await(child);
}

int main(int count, char** words) {
  if (count > 1) {
    for (char** variable = environ; *variable != NULL; ++variable) puts(*variable);
    printf("first free descriptor %d\n", dup(0));
    work_and_state(7);
    return 0;
  }
  child_words[0] = words[0];
  // The kernel refuses bad pointers, and nothing may trip over them on the way there.
  void* volatile bad = (void*)8;
  CHECK(execve(words[0], child_words, bad) == -1 && execve(bad, child_words, scrubbed) == -1);
  CHECK(prctl(PR_SET_NAME, bad) == -1 && sigaltstack(bad, NULL) == -1);
  for (int raw = 0; raw < 2; ++raw) {
    const pid_t child = forks(raw);
    if (child == 0) {
      for (int i = 0; i < 200000; ++i) work();
      state_tallies();
      _exit(0);
    }
    for (int i = 0; i < 200000; ++i) work();
    await(child);
  }
  for (int how = 0; how < 4; ++how) {
    const pid_t child = forks(0);
    if (child == 0) execs(how);
    await(child);
  }
  for (int i = 0; i < 3; ++i) vforks();
  pid_t child = 0;
  CHECK(posix_spawn(&child, words[0], NULL, NULL, child_words, scrubbed) == 0);
  await(child);
  state("execs", 4 + 3 + 1);
  work_and_state(1);
  execs(0);
}
