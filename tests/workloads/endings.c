// usage: endings HOW. Makes some calls and then ends, deep in another, as it is told to.
#include <dlfcn.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

OUT_OF_LINE void work(void) { TALLY(); }

static void on_term(int number) {
  (void)number;
  _exit(write(STDOUT_FILENO, "terminated\n", 11) < 0);
}

OUT_OF_LINE void ends(const char* how) {
  TALLY();
  signal(SIGTERM, on_term);
  state_tallies();
  usleep(20000);
  if (strcmp(how, "crash") == 0) raise(SIGSEGV);
  if (strcmp(how, "kill") == 0) raise(SIGKILL);
  if (strcmp(how, "exit") == 0) exit(42);
  puts("ready");
  fflush(stdout);
  // Waits to be told, and then does all that needs sonde.
  CHECK(getchar() == '\n' && dlopen("libm.so.6", RTLD_NOW) != NULL);
  for (int i = 0; i < 1000000; ++i) work();
  execlp("echo", "echo", "survived", NULL);
}

int main(int count, char** words) {
  CHECK(count == 2);
  for (int i = 0; i < 1234; ++i) work();
  ends(words[1]);
  return 1;
}
