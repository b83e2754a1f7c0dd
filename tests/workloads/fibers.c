// usage: fibers pushes|saves|inline|jumps FIBERS
//
// Fibers take turns, by one of the ways in which libraries switch stacks. Each turn() yields once, and then
// returns its argument. No turn() is within another, and idle() is within none.
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

#include "workload.h"

enum { kStackSize = 32 << 10, kTurns = 3 };

// switch_by_pushes keeps the registers on the stack and the stack pointer in a register, as Boost.Context
// does. switch_by_saves saves the stack pointer as it will be after its return, and jumps.
__asm__(
    ".text\n"
    ".type switch_by_pushes, @function\n"
    "switch_by_pushes:\n"
    "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "  mov %rsp, %rax\n"
    "  mov %rsi, %rsp\n"
    "  mov %rax, (%rdi)\n"
    "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
    "  pop %r8\n"
    "  jmp *%r8\n"
    ".size switch_by_pushes, . - switch_by_pushes\n"
    ".type switch_by_saves, @function\n"
    "switch_by_saves:\n"
    "  mov (%rsp), %rdx; lea 8(%rsp), %rcx\n"
    "  mov %rcx, (%rdi); mov %rdx, 8(%rdi); mov %rbx, 16(%rdi); mov %rbp, 24(%rdi)\n"
    "  mov %r12, 32(%rdi); mov %r13, 40(%rdi); mov %r14, 48(%rdi); mov %r15, 56(%rdi)\n"
    "  mov 16(%rsi), %rbx; mov 24(%rsi), %rbp\n"
    "  mov 32(%rsi), %r12; mov 40(%rsi), %r13; mov 48(%rsi), %r14; mov 56(%rsi), %r15\n"
    "  mov (%rsi), %rsp\n"
    "  jmp *8(%rsi)\n"
    ".size switch_by_saves, . - switch_by_saves\n");
void switch_by_pushes(uintptr_t* from, uintptr_t to);
void switch_by_saves(uintptr_t* from, const uintptr_t* to);

struct Fiber {
  uintptr_t saved[8];
  jmp_buf jump;
  int has_begun;
};

static const char* way;
static struct Fiber scheduler;
static struct Fiber* running;
static char* fresh_stack;

static int is_by(const char* name) { return strcmp(way, name) == 0; }

OUT_OF_LINE static void switch_inline(uintptr_t* from, const uintptr_t* to) {
  __asm__ volatile(
      "lea 1f(%%rip), %%rax; mov %%rax, 8(%0); mov %%rbp, 24(%0); mov %%rsp, (%0)\n"
      "mov (%1), %%rsp; mov 24(%1), %%rbp; jmp *8(%1)\n"
      "1:"
      : "+D"(from), "+S"(to)
      :
      : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "memory");
}

static void body(void);

// With jumps, as in QEMU, only the first entry to a stack is by swapcontext.
OUT_OF_LINE static void switch_to(struct Fiber* from, struct Fiber* to) {
  static ucontext_t left;
  static ucontext_t entered;
  if (is_by("pushes")) switch_by_pushes(from->saved, to->saved[0]);
  if (is_by("saves")) switch_by_saves(from->saved, to->saved);
  if (is_by("inline")) switch_inline(from->saved, to->saved);
  if (!is_by("jumps") || _setjmp(from->jump) != 0) return;
  from->has_begun = 1;
  if (to->has_begun) _longjmp(to->jump, 1);
  getcontext(&entered);
  entered.uc_stack = (stack_t){fresh_stack, 0, kStackSize};
  makecontext(&entered, body, 0);
  swapcontext(&left, &entered);
}

OUT_OF_LINE long turn(long number) {
  TALLY();
  switch_to(running, &scheduler);
  BARRIER();
  return number;
}

OUT_OF_LINE void idle(void) { TALLY(); }

static void body(void) {
  static long turns;
  for (int i = 0; i < kTurns; ++i) {
    const long number = ++turns;
    CHECK(turn(number) == number);
  }
  switch_to(running, &scheduler);
}

static void prepare(struct Fiber* fiber) {
  fresh_stack = calloc(1, kStackSize);
  uintptr_t* top = (uintptr_t*)(fresh_stack + kStackSize) - 3;
  top[-1] = fiber->saved[1] = (uintptr_t)body;
  fiber->saved[0] = (uintptr_t)(is_by("pushes") ? top - 7 : top);
}

int main(int count, char** words) {
  CHECK(count == 3);
  way = words[1];
  const long fiber_count = strtol(words[2], NULL, 10);
  struct Fiber* fibers = calloc(fiber_count, sizeof *fibers);
  for (int round = 0; round <= kTurns; ++round) {
    for (running = fibers; running < fibers + fiber_count; ++running) {
      if (round == 0) prepare(running);
      switch_to(&scheduler, running);
    }
    idle();
  }
  free(fibers);
  state_tallies();
}
