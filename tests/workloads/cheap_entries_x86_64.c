// Functions whose first instruction the kernel has to step, and which have an emulated one soon after. Only
// some may be probed there. A line "moved NAME" says that the function's breakpoint is at that later
// instruction.
#include <setjmp.h>
#include <signal.h>

#include "workload.h"

// A symbol inside a function would count as a way in, so the place is given as a distance.
#define FUNCTION(name, before, after)                                                                       \
  long name(long first, long second, long third, long fourth, long fifth, long sixth, long seventh);        \
  extern const unsigned char name##_distance;                                                               \
  __asm__(".text; .p2align 4; .type " #name ", @function\n" #name ": .cfi_startproc; " before "\n8: " after \
          "\n.cfi_endproc; .size " #name ", . - " #name "\n.section .rodata\n" #name                        \
          "_distance: .byte 8b - " #name "\n.text")

FUNCTION(compares, "mov %rdi, %rax; test %rdi, %rdi", "jz 1f; 1: ret");
FUNCTION(has_frame,
         "sub $40, %rsp; .cfi_def_cfa_offset 48; mov %rdi, 8(%rsp); mov 48(%rsp), %rax; test %eax, %eax",
         "jz 1f; 1: add $40, %rsp; .cfi_def_cfa_offset 8; ret");
FUNCTION(changes_argument, "lea 1000(%rdi), %rdi; mov %rdi, %rax", "nop; ret");
// Some kernels turn a probed NOP of five bytes into a call, which would overwrite the saved argument.
FUNCTION(uses_red_zone, "mov %rdi, -8(%rsp); .byte 0x0f, 0x1f, 0x44, 0, 0", "nop; mov -8(%rsp), %rax; ret");
FUNCTION(restarts, "dec %rsi", "js 1f; jmp restarts; 1: mov %rdi, %rax; ret");
FUNCTION(restarts_at_once, "dec %rsi", "jg restarts_at_once; ret");
FUNCTION(forwards, "xor %eax, %eax", "jmp compares");

FUNCTION(loops, "xor %eax, %eax; 1: inc %rax; cmp %rdi, %rax", "jl 1b; ret");
FUNCTION(is_joined, "mov %rdi, %rax; .Ljoin: test %rax, %rax", "jz 1f; 1: ret");
FUNCTION(joins, "mov %rdi, %rax; add %rsi, %rax", "jmp .Ljoin");
FUNCTION(is_a_case, "mov $3, %eax; .Lcase: dec %eax",
         "jz 1f; jmp *.Lcases(%rip); 1: ret; .data; .Lcases: .quad .Lcase; .text");
FUNCTION(dereferences, "mov (%rdi), %rax", "nop; ret");
FUNCTION(divides, "mov %rsi, %rax; cqo; idiv %rdi", "nop; ret");
FUNCTION(stores, "mov %rdi, latest(%rip)", "nop; ret");
FUNCTION(changes_stacked_argument, "movq $0, 8(%rsp)", "nop; ret");

long latest = -1;
static sigjmp_buf way_out;

static void on_fault(int number) { siglongjmp(way_out, number); }

enum { kRounds = 20 };
typedef long Function(long, long, long, long, long, long, long);

// The first argument is the round, and the seventh is 700 more. In round zero, a function may crash.
OUT_OF_LINE static void exercise(const char* name, Function* function, unsigned char distance) {
  for (volatile long round = 0; round < kRounds; ++round) {
    const long first = function == dereferences && round != 0 ? (long)&latest : round;
    if (sigsetjmp(way_out, 1) != 0) continue;
    const long result = function(first, 2, 3, 4, 5, 6, 700 + round);
    CHECK(function != uses_red_zone || result == round);
  }
  state(name, kRounds);
  const volatile unsigned char* code = (const volatile unsigned char*)function;
  if (code[0] != 0xcc && code[distance] == 0xcc) printf("moved %s\n", name);
}

#define EXERCISE(name) exercise(#name, name, name##_distance)

int main(void) {
  signal(SIGSEGV, on_fault);
  signal(SIGFPE, on_fault);
  EXERCISE(compares);
  EXERCISE(has_frame);
  EXERCISE(changes_argument);
  EXERCISE(uses_red_zone);
  EXERCISE(restarts);
  EXERCISE(restarts_at_once);
  EXERCISE(forwards);
  state("compares", kRounds);
  EXERCISE(loops);
  EXERCISE(is_joined);
  EXERCISE(joins);
  EXERCISE(is_a_case);
  EXERCISE(dereferences);
  EXERCISE(divides);
  EXERCISE(stores);
  EXERCISE(changes_stacked_argument);
  return 0;
}
