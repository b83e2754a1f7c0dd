// Calls from code made at run time, whose callee's return address must stay as it is.
#include <string.h>
#include <sys/mman.h>

#include "workload.h"

// Reads the slot as a runtime's stack walker does: from a record that the caller made, not its own frame.
OUT_OF_LINE void* from_generated(void** caller_stack) {
  TALLY();
  return caller_stack[-1];
}

int main(void) {
  // push rax; mov rax, rdi; mov rdi, rsp; call rax; pop rcx; ret
  static const unsigned char code[] = {0x50, 0x48, 0x89, 0xf8, 0x48, 0x89, 0xe7, 0xff, 0xd0, 0x59, 0xc3};
  char* page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(page != MAP_FAILED);
  memcpy(page, code, sizeof code);
  for (int i = 0; i < 25; ++i) CHECK(((void* (*)(void* (*)(void**)))page)(from_generated) == page + 9);
  state_tallies();
}
