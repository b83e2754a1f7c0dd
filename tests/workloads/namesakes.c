// Has a static function, and two of GNU C's nested functions that share a name.
#include <sys/mman.h>

#include "workload.h"

static OUT_OF_LINE void touch(volatile char* page) { *page = 1; }

#ifndef __clang__
static OUT_OF_LINE int add_up(void) {
  volatile int total = 0;
  OUT_OF_LINE void visit(int by) { total += by; }
  for (int i = 0; i < 12; ++i) visit(i);
  puts("calls first_visit 12");
  return total;
}

static OUT_OF_LINE int multiply(void) {
  volatile int total = 1;
  OUT_OF_LINE void visit(int factor) { total *= factor; }
  for (int i = 1; i <= 5; ++i) visit(i);
  puts("calls second_visit 5");
  return total;
}
#endif

int main(void) {
  char* memory = mmap(NULL, 8L * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (long page = 0; page < 8; ++page) touch(memory + page * 4096);
  puts("calls touch 8");
#ifndef __clang__
  CHECK(add_up() == 66 && multiply() == 120);
#endif
  return 0;
}
