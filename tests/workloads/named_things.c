// Passes strings where no type says that they are: to a marker, and as void pointers. It prints each one.
#include <sys/sdt.h>

#include "workload.h"

OUT_OF_LINE const void* look_up(long kind, const void* key) {
  DTRACE_PROBE2(table, looked_up, kind, key);
  return key != NULL ? (const char*)key + kind : NULL;
}

int main(void) {
  const char* keys[] = {"apple", "a\tpear"};
  for (long kind = 0; kind < 2; ++kind) printf("%s,%s\n", keys[kind], (const char*)look_up(kind, keys[kind]));
  return look_up(2, NULL) != NULL;
}
