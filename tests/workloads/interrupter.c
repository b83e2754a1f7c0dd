// Ends its tracer's run from within a call, which it then never leaves.
#include <signal.h>
#include <unistd.h>

#include "workload.h"

OUT_OF_LINE void interrupt(void) {
  kill(getppid(), SIGINT);
  pause();
}

int main(void) {
  interrupt();
  return 0;
}
