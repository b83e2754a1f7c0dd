// Takes one page fault and makes one system call in `probed`, beneath stacks of an awkward shape. They begin
// with `left` 7 times and with `right` 3 times, in turn, and those two have frames of one size.
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "workload.h"

#ifndef DESCENT
#define DESCENT 200  // Bytes in each frame of `descend`.
#endif

static volatile char* fresh_page;
static void (*shape)(void);
static long room_size;

OUT_OF_LINE void probed(void) {
  *fresh_page = 1;
  fresh_page += 4096;
  syscall(SYS_getsid, 0);  // NOLINT(bugprone-signal-handler): this one is safe there.
  BARRIER();
}

OUT_OF_LINE void keep(void* room) { __asm__ volatile("" : : "r"(room) : "memory"); }

OUT_OF_LINE void untouched(void) {
  char room[16384];
  keep(room);
  probed();
  keep(room);
}

OUT_OF_LINE void filled(void) {
  char* room = alloca(room_size);
  keep(memset(room, 1, room_size));
  probed();
  keep(room);
}

OUT_OF_LINE void vast(void) {
  char room[4 << 20];
  keep(room);
  probed();
  keep(room);
}

OUT_OF_LINE void descend(long depth) {
  char room[DESCENT];
  keep(room);
  depth == 0 ? probed() : descend(depth - 1);
  keep(room);
}

OUT_OF_LINE void deep(void) { descend(room_size); }

OUT_OF_LINE void doubled(void) {
  char room[1 << 20];
  keep(room);
  vast();
  keep(room);
}

// They have no unwind table and keep no frame pointer.
__asm__(
    ".text\n.globl bare\n.type bare, @function\n"
    "bare: push %rbx; push %rbp; sub $40, %rsp; mov $1, %ebp; call probed; add $40, %rsp; pop %rbp; pop "
    "%rbx; ret\n"
    ".size bare, . - bare\n"
    // Its table says that the frame's address is in r11.
    ".globl by_register\n.type by_register, @function\n"
    "by_register: .cfi_startproc; mov %rsp, %r11; .cfi_def_cfa_register %r11; sub $64, %rsp; movb $1, (%rdi);"
    "mov %r11, %rsp; .cfi_def_cfa_register %rsp; ret; .cfi_endproc\n"
    ".size by_register, . - by_register\n"
    // Its table says that the address is in the word beneath the stack pointer, as some of OpenSSL's do.
    ".globl by_red_zone\n.type by_red_zone, @function\n"
    "by_red_zone: .cfi_startproc; mov %rsp, -72(%rsp); sub $64, %rsp; .cfi_escape 0x0f, 5, 0x77, 0x78, 6, "
    "0x23, 8;"
    "movb $1, (%rdi); add $64, %rsp; .cfi_def_cfa %rsp, 8; ret; .cfi_endproc\n"
    ".size by_red_zone, . - by_red_zone\n");
void by_red_zone(volatile char* page);
void bare(void);
void by_register(volatile char* page);

OUT_OF_LINE void annotated(void) {
  by_register(fresh_page);
  fresh_page += 4096;
}

OUT_OF_LINE void zoned(void) {
  by_red_zone(fresh_page);
  fresh_page += 4096;
}

OUT_OF_LINE void left(void) {
  shape();
  BARRIER();
}

OUT_OF_LINE void right(void) {
  shape();
  keep(NULL);
}

static off_t size_of(const char* path) {
  struct stat status;
  CHECK(stat(path, &status) == 0);
  return status.st_size;
}

// With a recording's path, it waits after each call until sonde has written some more.
OUT_OF_LINE void* take_turns(void* recording) {
  for (int turn = 0; turn < 10; ++turn) {
    const off_t size = recording != NULL ? size_of(recording) : 0;
    turn % 3 == 1 ? right() : left();
    while (recording != NULL && size_of(recording) == size) usleep(1000);
  }
  return NULL;
}

static void in_coroutine(void) {
  take_turns(NULL);
  BARRIER();
}

// The arguments are the shape, a size for it, and "thread", "coroutine", or a recording's path.
int main(int count, char** words) {
  static const struct {
    const char* name;
    void (*function)(void);
  } shapes[] = {{"untouched", untouched}, {"filled", filled}, {"vast", vast},           {"deep", deep},
                {"doubled", doubled},     {"bare", bare},     {"annotated", annotated}, {"zoned", zoned}};
  CHECK(count >= 3);
  for (size_t i = 0; i < sizeof shapes / sizeof *shapes; ++i) {
    if (strcmp(words[1], shapes[i].name) == 0) shape = shapes[i].function;
  }
  room_size = atol(words[2]);
  fresh_page = mmap(NULL, 10L * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (count > 3 && strcmp(words[3], "thread") == 0) {
    pthread_t thread;
    pthread_attr_t attributes;
    CHECK(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, 8 << 20) == 0);
    CHECK(pthread_create(&thread, &attributes, take_turns, NULL) == 0);
    pthread_exit(NULL);
  }
  if (count > 3 && strcmp(words[3], "coroutine") == 0) {
    static char stack[1 << 16];
    static ucontext_t outside, inside;
    getcontext(&inside);
    inside.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    inside.uc_link = &outside;
    makecontext(&inside, in_coroutine, 0);
    return swapcontext(&outside, &inside);
  }
  take_turns(words[3]);
  BARRIER();
  return 0;
}
