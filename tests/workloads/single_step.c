// Traps after every instruction of some hooked calls and takes a backtrace each time, as a sampling
// profiler's signal might. Each one must get through to main.
#define _GNU_SOURCE
#include <execinfo.h>
#include <signal.h>

#include "workload.h"

int calls_at_once(void);
int calls_after_four_bytes(void);
int calls_through_memory(int);
int loops_to_entry(int turns, int start);

static void* place_in_main;
static long steps;
static long broken;

OUT_OF_LINE void on_step(int number) {
  (void)number;
  void* frames[64];
  int found = 0;
  // NOLINTNEXTLINE(bugprone-signal-handler): main has loaded the unwinder.
  for (int i = backtrace(frames, 64); i-- > 0;) found |= frames[i] == place_in_main;
  ++steps;
  broken += !found;
}

OUT_OF_LINE int leaf(int value) {
  TALLY();
  return value + 1;
}

OUT_OF_LINE int tail_caller(int value) {
  TALLY();
  return leaf(value * 2);
}

// The flags go through the stack below the red zone, and the unwind table must know it.
#define CHANGE_FLAGS(how)                                                                                    \
  __asm__ volatile("pushfq; .cfi_adjust_cfa_offset 8; " how ", (%%rsp); popfq; .cfi_adjust_cfa_offset -8" :: \
                       : "cc", "memory")

OUT_OF_LINE void stepped(void) {
  place_in_main = __builtin_return_address(0);
  CHANGE_FLAGS("orq $0x100");
  // The first round takes the hooks' slow paths, and the second their fast ones.
  for (volatile int round = 0; round < 2; ++round) {
    CHECK(tail_caller(3) == 7 && calls_at_once() && calls_after_four_bytes() &&
          calls_through_memory(1) == 3 && loops_to_entry(2, 0) == 6);
  }
  CHANGE_FLAGS("andq $~0x100");
}

int main(void) {
  void* first[1];
  backtrace(first, 1);  // Loads the unwinder.
  CHECK(signal(SIGTRAP, on_step) != SIG_ERR);
  stepped();
  fprintf(stderr, "steps %ld\n", steps);
  CHECK(steps > 20 && broken == 0);
  state_tallies();
}
