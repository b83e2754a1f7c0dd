// Calls into the C library, through IFUNCs too, and one function of its own.
#include <string.h>
#include <unistd.h>

#include "workload.h"

static volatile long sink;

OUT_OF_LINE static void own_function(void) { sink = getppid(); }

int main(int count, char** words) {
  for (int i = 0; i < 250; ++i) own_function();
  for (int i = 0; i < 77; ++i) sink = (long)strspn(words[count - 1], words[0]) + i;
  state("getppid", 250);
  state("strspn", 77);
}
