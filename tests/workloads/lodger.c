// A program whose code or whose tasks are hard to find. It is linked with lodged.c's library.
//
// Where a mode is cued, the program prints "ready", waits for a line on the FIFO `go`, does its work, and
// then opens the FIFO `finished`.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

#ifdef WITHOUT_LIBRARY
#include "lodged.c"  // NOLINT(bugprone-suspicious-include)
#endif

void lodged_work(void);
void vfs_write(void);

static pthread_t first_thread;
static char** arguments;

OUT_OF_LINE void own_work(void) {
  TALLY();
  getppid();
  BARRIER();
}

OUT_OF_LINE void work(int calls) {
  for (int i = 0; i < calls; ++i) {
    own_work();
    lodged_work();
    vfs_write();
  }
  state("lodged_work", calls);
  state("vfs_write", calls);
  state("getppid", calls);
  state_tallies();
}

static void read_to_end(int file) {
  for (char byte; read(file, &byte, 1) > 0;) {
  }
}

static void await_cue(void) {
  puts("ready");
  fflush(stdout);
  read_to_end(open("go", O_RDONLY));
}

static void work_and_finish(void) {
  work(40);
  close(open("finished", O_WRONLY));
}

// pthread_join returns a moment before the kernel has taken the thread's memory away.
static void outlive_first_thread(void) {
  pthread_join(first_thread, NULL);
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/exe", getpid());
  for (char byte; readlink(path, &byte, 1) > 0;) usleep(1000);
}

static void* wait_alone(void* unused) {
  outlive_first_thread();
  await_cue();
  work_and_finish();
  return unused;
}

static void* work_alone(void* unused) {
  outlive_first_thread();
  work_and_finish();
  return unused;
}

static void* run_again(void* unused) {
  execv("/proc/self/exe", (char*[]){arguments[0], arguments[2], NULL});
  CHECK(!"a failed exec");
  return unused;
}

// It returns once the kernel has put a breakpoint at the function: on its first instruction, or on the call
// that follows an adjustment of the stack.
static void await_probe(const void* function) {
  enum { kAdjustmentSize = 4 };
  const volatile unsigned char* code = function;
  while (code[0] != 0xcc && code[kAdjustmentSize] != 0xcc) usleep(1000);
}

static void start_thread(void* (*body)(void*)) {
  pthread_t thread;
  first_thread = pthread_self();
  CHECK(pthread_create(&thread, NULL, body, NULL) == 0);
}

// The child works once the command has ended and its input is closed.
static void leave_child(void) {
  int ends[2];
  CHECK(pipe(ends) == 0);
  work(5);
  if (fork() != 0) return;
  close(ends[1]);
  read_to_end(ends[0]);
  read_to_end(STDIN_FILENO);
  work(7);
}

static void visit(const char* path, int calls, int awaits_probe) {
  void* library = dlopen(path, RTLD_NOW);
  CHECK(library != NULL);
  void (*call_back)(void (*)(void)) = dlsym(library, "call_back");
  if (awaits_probe) await_probe(call_back);
  for (int i = 0; i < calls; ++i) call_back(own_work);
  dlclose(library);
}

static void copy_over(const char* from, const char* to) {
  char bytes[4096];
  const int in = open(from, O_RDONLY);
  const int out = open(to, O_WRONLY | O_TRUNC);
  for (ssize_t size; (size = read(in, bytes, sizeof bytes)) > 0;) CHECK(write(out, bytes, size) == size);
  close(in);
  close(out);
}

int main(int count, char** words) {
  CHECK(count > 1);
  arguments = words;
  const char* mode = words[1];
  if (strcmp(mode, "plain") == 0) {
    work(40);
  } else if (strcmp(mode, "once-probed") == 0) {
    await_probe(dlsym(RTLD_DEFAULT, "getppid"));
    work(40);
  } else if (strcmp(mode, "cued") == 0) {
    await_cue();
    work_and_finish();
  } else if (strcmp(mode, "first-thread-ended") == 0) {
    start_thread(wait_alone);
    pthread_exit(NULL);
  } else if (strcmp(mode, "first-thread-ends") == 0) {
    await_cue();
    start_thread(work_alone);
    pthread_exit(NULL);
  } else if (strcmp(mode, "thread-execs") == 0) {
    start_thread(run_again);
    pause();
  } else if (strcmp(mode, "has-worker") == 0) {
    if (fork() != 0) return wait(NULL) < 0;
    await_cue();
    work_and_finish();
  } else if (strcmp(mode, "leaves-child") == 0) {
    leave_child();
  } else if (strcmp(mode, "visits") == 0) {
    for (int i = 0; i < 20; ++i) visit(words[2], 1, 0);
    state("call_back", 20);
  } else if (strcmp(mode, "visits-once-probed") == 0) {
    visit(words[2], 0, 1);
    for (int i = 0; i < 20; ++i) visit(words[2], 1, 0);
    state("call_back", 20);
  } else if (strcmp(mode, "visits-a-copy") == 0) {
    visit(words[2], 1, 1);
    copy_over(words[3], words[2]);
  } else if (strcmp(mode, "swaps") == 0) {
    const int rounds = atoi(words[4]);
    // One place calls visit(), so that the stacks through both libraries have the same addresses.
    for (volatile int turn = 0; turn < 2 * rounds; ++turn) {
      if (turn == 2) usleep(100000);  // A tracer has by then seen both.
      visit(words[2 + turn % 2], turn % 2 ? 300 : 100, 0);
    }
    state("first", rounds * 100L);
    state("second", rounds * 300L);
  } else {
    CHECK(!"a known mode");
  }
  return 0;
}
