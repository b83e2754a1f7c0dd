// As a library, its constructor calls early() 1,000 times. With -DHOST it is a program that loads such
// libraries.
#include "workload.h"

#ifdef HOST
int main(void) { return 0; }
#else
OUT_OF_LINE static void early(void) { TALLY(); }

__attribute__((constructor)) static void start(void) {
  for (int i = 0; i < 1000; ++i) early();
}

__attribute__((destructor)) static void finish(void) { state_tallies(); }
#endif
