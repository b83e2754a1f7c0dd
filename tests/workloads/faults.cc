// A fault in a function's first instruction, which has moved to a stub, becomes an exception.
#include <csignal>

#include "workload.h"

struct Fault {};

OUT_OF_LINE void on_fault(int /*number*/) { throw Fault{}; }

OUT_OF_LINE int reads(const volatile int* address) { return *address * 1000; }

static int (*volatile reader)(const volatile int*) = reads;

int main() {
  struct sigaction action {};
  action.sa_handler = on_fault;
  action.sa_flags = SA_NODEFER;
  CHECK(sigaction(SIGSEGV, &action, nullptr) == 0);
  int caught = 0;
  for (int i = 0; i < 20; ++i) {
    try {
      reader(nullptr);
    } catch (const Fault&) {
      ++caught;
    }
  }
  CHECK(caught == 20);
  state("reads", 20);
  state("on_fault", 20);
}
