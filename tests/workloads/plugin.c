// The library that loading.c links with, and opens again under other names.
#define _GNU_SOURCE
#include <dlfcn.h>

#include "workload.h"

static __thread int per_thread;

OUT_OF_LINE int plugin_work(void) {
  BARRIER();
  return ++per_thread;
}

__attribute__((constructor)) OUT_OF_LINE static void plugin_start(void) { plugin_work(); }

// A tail call, where it is optimised. dlsym then answers for whoever called this function.
OUT_OF_LINE void* plugin_lookup(const char* name) { return dlsym(RTLD_DEFAULT, name); }
