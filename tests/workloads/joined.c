// A process for sonde to join. It takes one word at a time from the FIFO "ask", does that, and answers on the
// FIFO "answer". Its arguments are words to do before it says that it is ready.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

// These two are in joined_x86_64.S. Each waits within the bytes that a patch overwrites.
long read_at_entry(int file, char* to, size_t size);
void spin_at_entry(volatile int* flag);

static const char* program;

OUT_OF_LINE long leaf(long value) {
  TALLY();
  return value * 3 + 1;
}

OUT_OF_LINE long branch(long times) {
  TALLY();
  long sum = 0;
  for (long i = 0; i < times; ++i) sum += leaf(i);
  CHECK(sum == times * (3 * times - 1) / 2);
  return sum;
}

static void* work_once(void* unused) {
  branch(200000);
  return unused;
}

static pthread_t start_thread(void* (*work)(void*), void* argument) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, work, argument) == 0);
  return thread;
}

static void await_child(pid_t child) {
  int status = 0;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static sem_t elder_may_work;
static sem_t elder_has_worked;

// The elder is a thread that is there before sonde is.
static void* elder(void* unused) {
  printf("elder %ld\n", syscall(SYS_gettid));
  sem_post(&elder_has_worked);
  for (;;) {
    CHECK(sem_wait(&elder_may_work) == 0);
    branch(7);
    pthread_join(start_thread(work_once, NULL), NULL);
    sem_post(&elder_has_worked);
  }
  return unused;
}

static void work_in_elder(void) {
  sem_post(&elder_may_work);
  CHECK(sem_wait(&elder_has_worked) == 0);
}

// New threads run side by side, and later ones take over their stacks.
static void work_in_threads(void) {
  for (int round = 0; round < 3; ++round) {
    pthread_t threads[3];
    for (int i = 0; i < 3; ++i) threads[i] = start_thread(work_once, NULL);
    work_once(NULL);
    for (int i = 0; i < 3; ++i) pthread_join(threads[i], NULL);
  }
}

static void work_in_child(const char* next_program) {
  state_tallies();
  const pid_t child = fork();
  if (child != 0) return await_child(child);
  branch(11);
  state_tallies();
  execl("./no-such-program", "none", NULL);
  if (next_program != NULL) execl(next_program, next_program, "branch", "exit", NULL);
  _exit(next_program != NULL);
}

// The child goes on after the run, and ends with its parent.
static void leave_child(const char* next_program) {
  int started[2];
  CHECK(pipe(started) == 0);
  state_tallies();
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    CHECK(dup2(started[1], 9) == 9);
    if (started[1] != 9) close(started[1]);
    if (next_program != NULL) execl(next_program, next_program, "tell", "pause", NULL);
    close(9);
    for (;;) pause();
  }
  close(started[1]);
  CHECK(read(started[0], (char[1]){0}, 1) == 0);
  close(started[0]);
  printf("child %d\n", child);
}

static void load_plugin(int keeps_it) {
  void* plugin = dlopen("./plugin.so", RTLD_NOW);
  CHECK(plugin != NULL);
  ((int (*)(void))dlsym(plugin, "plugin_work"))();
  state("plugin_work", 2);  // Its constructor has made the other call.
  if (!keeps_it) dlclose(plugin);
}

static pthread_t reloader;

// Loads and unloads the plugin until sonde has patched the program, and returns it loaded.
static void* reload_plugin(void* unused) {
  (void)unused;
  const volatile uint64_t* code = (const uint64_t*)(uintptr_t)leaf;
  const uint64_t unpatched = *code;
  for (int round = 0;; ++round) {
    void* plugin = dlopen("./plugin.so", RTLD_NOW);
    CHECK(plugin != NULL);
    usleep(round % 4 * 300);
    if (*code != unpatched) return plugin;
    CHECK(dlclose(plugin) == 0);
    usleep(round % 3 * 300);
  }
}

static void use_reloaded_plugin(void) {
  void* plugin = NULL;
  CHECK(pthread_join(reloader, &plugin) == 0);
  ((void* (*)(const char*))dlsym(plugin, "plugin_lookup"))("main");
  state("plugin_lookup", 1);
  CHECK(dlclose(plugin) == 0);
}

enum { kWaiters = 9, kLongWrite = 1 << 20 };
static pthread_t waiters[kWaiters];
static int gate[2];  // A byte here ends the waits.
static int narrow[2];
static volatile int is_open;
static sem_t open_for_one;

static void await_gate(int signal) {
  (void)signal;
  struct pollfd readable = {gate[0], POLLIN, 0};
  sem_post(&open_for_one);
  CHECK(poll(&readable, 1, -1) == 1);
}

static void* wait_in_one_way(void* number) {
  static char data[kLongWrite];
  struct pollfd readable = {gate[0], POLLIN, 0};
  struct epoll_event event = {EPOLLIN, {0}};
  const struct timespec hour = {3600, 0};
  const int queue = epoll_create1(0);
  CHECK(epoll_ctl(queue, EPOLL_CTL_ADD, gate[0], &event) == 0);
  sigset_t wanted;
  sigemptyset(&wanted);
  sigaddset(&wanted, SIGUSR2);
  switch ((intptr_t)number) {
    case 0: CHECK(epoll_wait(queue, &event, 1, 3600000) == 1); break;
    case 1: CHECK(poll(&readable, 1, 3600000) == 1); break;
    case 2: CHECK(ppoll(&readable, 1, &hour, &wanted) == 1); break;
    case 3: CHECK(sigtimedwait(&wanted, NULL, &hour) == SIGUSR2); break;
    case 4: CHECK(write(narrow[1], data, kLongWrite) == kLongWrite); break;
    case 5:
    case 6: CHECK(read_at_entry(gate[0], data, 1) == 1); break;
    default: spin_at_entry(&is_open);
  }
  return NULL;
}

// The sixth and the last waiter are also held in a signal handler, the last on a stack of its own.
static void* wait_on_signal_stack(void* number) {
  const stack_t stack = {malloc(1 << 16), 0, 1 << 16};
  CHECK(sigaltstack(&stack, NULL) == 0);
  return wait_in_one_way(number);
}

static void begin_waits(void) {
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGUSR2);
  pthread_sigmask(SIG_BLOCK, &blocked, NULL);
  const struct sigaction action = {.sa_handler = await_gate, .sa_flags = SA_RESTART | SA_ONSTACK};
  CHECK(sigaction(SIGUSR1, &action, NULL) == 0 && pipe(gate) == 0 && pipe(narrow) == 0);
  for (intptr_t i = 0; i < kWaiters; ++i)
    waiters[i] = start_thread(i == kWaiters - 1 ? wait_on_signal_stack : wait_in_one_way, (void*)i);
  usleep(200000);
  pthread_kill(waiters[6], SIGUSR1);
  pthread_kill(waiters[kWaiters - 1], SIGUSR1);
  CHECK(sem_wait(&open_for_one) == 0 && sem_wait(&open_for_one) == 0);
}

static void end_waits(void) {
  static char data[kLongWrite];
  is_open = 1;
  pthread_kill(waiters[3], SIGUSR2);
  CHECK(write(gate[1], "three", 3) == 3);
  for (long left = kLongWrite; left > 0;) left -= read(narrow[0], data, sizeof data);
  for (int i = 0; i < kWaiters; ++i) pthread_join(waiters[i], NULL);
}

// As a program does to put its code in huge pages.
static void move_code(void) {
  extern char __executable_start[], etext[];  // NOLINT: the linker's names.
  char* start = (char*)(((uintptr_t)__executable_start & -4096L) + 4096);
  const size_t size = (etext - start + 4095) & -4096L;
  char* copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(copy, start, size);
  CHECK(mprotect(copy, size, PROT_READ | PROT_EXEC) == 0);
  CHECK(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start);
}

// Installs a filter that kills the process for a call of this number, if the argument has one of these bits.
static void forbid(uint32_t number, uint32_t argument, uint32_t bits) {
  struct Step {
    uint16_t code;
    uint8_t if_true, if_false;
    uint32_t operand;
  };
  enum { kLoad = 0x20, kIfEqual = 0x15, kIfAnyBit = 0x45, kReturn = 6, kFilterMode = 2 };
  const struct Step steps[] = {
      {kLoad, 0, 0, 0},        {kIfEqual, 0, 3, number},    {kLoad, 0, 0, 16 + 8 * argument},
      {kIfAnyBit, 0, 1, bits}, {kReturn, 0, 0, 0x80000000}, {kReturn, 0, 0, 0x7fff0000}};
  const struct {
    unsigned short length;
    const struct Step* steps;
  } filter = {sizeof steps / sizeof *steps, steps};
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, kFilterMode, &filter) == 0);
}

static void* allocate_for_ever(void* unused) {
  for (;;) {
    void* volatile block = malloc(4000);
    free(block);
  }
  return unused;
}

static volatile int is_breeding = 1;

// The children end with this thread, so it stays.
static void* breed(void* unused) {
  for (int i = 0; i < 200 && is_breeding; ++i) {
    leave_child(NULL);
    usleep(2000);
  }
  sem_post(&open_for_one);
  while (is_breeding >= 0) pause();
  return unused;
}

static void stop_breeding(void) {
  is_breeding = 0;
  CHECK(sem_wait(&open_for_one) == 0);
}

static void obey(const char* word) {
#define IS(text) (strcmp(word, text) == 0)
  if (IS("branch")) branch(5);
  if (IS("elder")) work_in_elder();
  if (IS("threads")) work_in_threads();
  if (IS("fork")) work_in_child(NULL);
  if (IS("exec")) work_in_child(program);
  if (IS("exec-other")) work_in_child("./other");
  if (IS("leave-fork")) leave_child(NULL);
  if (IS("leave-exec")) leave_child(program);
  if (IS("load")) load_plugin(0);
  if (IS("keep")) load_plugin(1);
  if (IS("reload")) reloader = start_thread(reload_plugin, NULL);
  if (IS("use-reloaded")) use_reloaded_plugin();
  if (IS("begin-waits")) begin_waits();
  if (IS("end-waits")) end_waits();
  if (IS("move-code")) move_code();
  if (IS("allocate")) start_thread(allocate_for_ever, NULL);
  if (IS("breed")) start_thread(breed, NULL);
  if (IS("stop-breeding")) stop_breeding();
  if (IS("undumpable")) prctl(PR_SET_DUMPABLE, 0);
  if (IS("forbid-mremap")) forbid(SYS_mremap, 0, ~0U);
  if (IS("forbid-tgkill")) forbid(SYS_tgkill, 0, ~0U);
  if (IS("forbid-socket")) forbid(SYS_socket, 0, ~0U);
  if (IS("forbid-mmap-exec")) forbid(SYS_mmap, 2, PROT_EXEC);
  if (IS("forbid-mprotect-exec")) forbid(SYS_mprotect, 2, PROT_EXEC);
  if (IS("tell")) close(9);
  while (IS("pause")) pause();
  state_tallies();
  if (IS("exit")) exit(0);
}

int main(int count, char** words) {
  program = words[0];
  setvbuf(stdout, NULL, _IOLBF, 0);
  sem_init(&elder_may_work, 0, 0);
  sem_init(&elder_has_worked, 0, 0);
  sem_init(&open_for_one, 0, 0);
  for (int i = 1; i < count; ++i) obey(words[i]);
  start_thread(elder, NULL);
  CHECK(sem_wait(&elder_has_worked) == 0);
  FILE* ask = fopen("ask", "r+e");
  const int answer = open("answer", O_RDWR | O_CLOEXEC);
  puts("ready");
  for (char word[32]; fscanf(ask, "%31s", word) == 1;) {
    obey(word);
    CHECK(write(answer, "done\n", 5) == 5);
  }
  return 1;
}
