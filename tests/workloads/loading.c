// Libraries that come and go: constructors, dlopen by run path, dlclose, dlmopen and RTLD_NEXT.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

#include "workload.h"

int plugin_work(void);
void* plugin_lookup(const char* name);

// Where these are tail calls, the loader must still see this program as their caller.
OUT_OF_LINE void* opens(const char* name) {
  TALLY();
  return dlopen(name, RTLD_NOW | RTLD_DEEPBIND);
}

OUT_OF_LINE void* finds_next(const char* name) {
  TALLY();
  return dlsym(RTLD_NEXT, name);
}

static void use_and_close(void* library) {
  CHECK(library != NULL);
  int (*work)(void) = (int (*)(void))dlsym(library, "plugin_work");
  CHECK(work != plugin_work && work() == 2 && dlclose(library) == 0);
}

int main(void) {
  CHECK(plugin_work() == 2);
  CHECK(finds_next("plugin_work") != NULL && plugin_lookup("strlen") != NULL);
  for (int i = 0; i < 30; ++i) use_and_close(opens("libopened.so"));
  use_and_close(dlmopen(LM_ID_NEWLM, "libopened.so", RTLD_NOW));
  state("plugin_start", 1 + 30 + 1);
  state("plugin_work", 2L * (1 + 30 + 1));
  state_tallies();
}
