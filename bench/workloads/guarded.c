// usage: guarded N. Calls a function that begins by testing its argument. Under a uprobe, the kernel steps
// that test, and emulates the branch after it.
#include "repeat.h"

static volatile long total;

__attribute__((noipa)) void guarded(long amount) {
  if (amount != 0) total += amount;
}

static void work(void) { guarded(1); }

int main(int count, char** words) {
  repeat(work, count, words);
  return 0;
}
