// Makes its own code hard to find, in the way that its argument names, and prints "ready". It then takes page
// faults until its input ends, and after that 20 more in `fault`.
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "workload.h"

static void (*idle_fault)(char* page);

OUT_OF_LINE void fault(char* page) { *(volatile char*)page = 1; }

static void take_fault(void (*touch)(char*)) {
  char* page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  touch(page);
  munmap(page, 4096);
}

static void* work(void* first_thread) {
  if (first_thread != NULL) pthread_join(*(pthread_t*)first_thread, NULL);
  puts("ready");
  fflush(stdout);
  for (struct pollfd input = {STDIN_FILENO, POLLIN, 0}; poll(&input, 1, 20) == 0;) take_fault(idle_fault);
  for (int i = 0; i < 20; ++i) take_fault(fault);
  return NULL;
}

static void run_from_memory(char* name) {
  const int copy = memfd_create("app", 0);
  CHECK(sendfile(copy, open("/proc/self/exe", O_RDONLY), NULL, 1 << 30) > 0);
  fexecve(copy, (char*[]){name, "", NULL}, environ);
}

// As a JVM does, it writes its map only at the end.
static void run_generated(void) {
  static const unsigned char code[] = {0xc6, 0x07, 0x01, 0xc3};  // movb $1, (%rdi); ret
  void* page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  idle_fault = (void (*)(char*))memcpy(page, code, sizeof code);
  work(NULL);
  char path[64];
  snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
  FILE* map = fopen(path, "we");
  fprintf(map, "%lx %zx made at run time\n", (unsigned long)page, sizeof code);
  fclose(map);
}

int main(int count, char** words) {
  static pthread_t first_thread;
  CHECK(count == 2);
  idle_fault = fault;
  if (strcmp(words[1], "memory") == 0) run_from_memory(words[0]);
  if (strcmp(words[1], "burst") == 0) {
    for (int i = 0; i < 20000; ++i) take_fault(fault);
  } else if (strcmp(words[1], "jit") == 0) {
    run_generated();
  } else if (strcmp(words[1], "first thread ends") == 0) {
    pthread_t second;
    first_thread = pthread_self();
    CHECK(pthread_create(&second, NULL, work, &first_thread) == 0);
    pthread_exit(NULL);
  } else {
    work(NULL);
  }
  return 0;
}
