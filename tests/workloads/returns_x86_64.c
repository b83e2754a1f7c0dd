// Returns that are easy to get wrong for a probe that does them in the processor's place.
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>

#include "workload.h"

#define FUNCTION(name, code) \
  __asm__(".text; .p2align 4; .type " #name ", @function\n" #name ": " code "\n.size " #name ", . - " #name)

long prefixed(long value);
long calls_popping(long value);
long returns_to_its_return(long depth);
void returns_to_nowhere(void);
void steps_over_a_return(void);
extern const char bad_return[], after_stepped_return[];

FUNCTION(prefixed, "lea 1(%rdi), %rax; repz ret");
FUNCTION(popping, "mov 8(%rsp), %rax; ret $8");
FUNCTION(calls_popping, "push %rdi; call popping; ret");
FUNCTION(returns_to_its_return, "mov %rdi, %rax; dec %rdi; js 1f; call returns_to_its_return; 1: ret");
FUNCTION(returns_to_nowhere, "btsq $60, (%rsp); bad_return: ret");
FUNCTION(sets_trap_flag, "pushfq; orq $0x100, (%rsp); popfq; nop; ret");
FUNCTION(steps_over_a_return,
         "call sets_trap_flag; after_stepped_return: pushfq; andq $~0x100, (%rsp); popfq; ret");

static sigjmp_buf way_out;
static int stops_after_return;

static const char* place_of(const ucontext_t* context) {
  return (const char*)context->uc_mcontext.gregs[REG_RIP];  // NOLINT(performance-no-int-to-ptr)
}

static void on_signal(int number, siginfo_t* details, void* context) {
  (void)details;
  if (number == SIGSEGV) siglongjmp(way_out, place_of(context) == bad_return ? 1 : 2);
  stops_after_return += place_of(context) == after_stepped_return;
}

int main(void) {
  enum { kRounds = 100, kDepth = 5 };
  for (long round = 0; round < kRounds; ++round) {
    CHECK(prefixed(round) == round + 1);
    CHECK(calls_popping(round) == round);
    CHECK(returns_to_its_return(kDepth) == 0);
  }
  state("prefixed", kRounds);
  state("popping", kRounds);
  state("returns_to_its_return", (long)kRounds * (kDepth + 1));

  const struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
  CHECK(sigaction(SIGTRAP, &action, NULL) == 0 && sigaction(SIGSEGV, &action, NULL) == 0);
  steps_over_a_return();
  printf("stops after the return: %d\n", stops_after_return);
  const int fault = sigsetjmp(way_out, 1);
  if (fault == 0) returns_to_nowhere();
  printf("the fault is at the return: %d\n", fault == 1);
  return 0;
}
