// Exceptions through hooked frames: destructors, rethrow, exception_ptr, tail calls and library callbacks.
#include <exception>
#include <initializer_list>
#include <stdexcept>
#include <thread>

#include "workload.h"

static long destroyed;

struct Guard {
  ~Guard() { __atomic_add_fetch(&destroyed, 1, __ATOMIC_RELAXED); }
};

void middle(int depth);

OUT_OF_LINE void thrower(int depth) {
  TALLY();
  const Guard guard;
  if (depth == 0) throw std::runtime_error("through the hooks");
  middle(depth - 1);
}

OUT_OF_LINE void middle(int depth) {
  TALLY();
  thrower(depth);
}

OUT_OF_LINE void rethrower() {
  TALLY();
  try {
    thrower(3);
  } catch (...) {
    throw;
  }
}

OUT_OF_LINE void after_catch() { TALLY(); }

OUT_OF_LINE int catcher(void (*action)()) {
  TALLY();
  try {
    action();
  } catch (const std::runtime_error&) {
    after_catch();
    return 1;
  }
  return 0;
}

struct CatchesWhileUnwinding {
  ~CatchesWhileUnwinding() { CHECK(catcher(rethrower) == 1); }
};

OUT_OF_LINE void nested() {
  TALLY();
  const CatchesWhileUnwinding inner;
  thrower(1);
}

OUT_OF_LINE void by_pointer() {
  TALLY();
  std::exception_ptr saved;
  try {
    thrower(0);
  } catch (...) {
    saved = std::current_exception();
  }
  std::rethrow_exception(saved);
}

OUT_OF_LINE int throwing_comparison(const void* /*a*/, const void* /*b*/) {
  TALLY();
  thrower(0);
  return 0;
}

OUT_OF_LINE void through_library() {
  TALLY();
  int pair[] = {2, 1};
  // Through a pointer, since the header promises that qsort throws nothing.
  void (*volatile sort)(void*, size_t, size_t, int (*)(const void*, const void*)) = qsort;
  sort(pair, 2, sizeof *pair, throwing_comparison);
}

static void rounds() {
  for (int i = 0; i < 200; ++i) {
    for (void (*action)() : {rethrower, nested, by_pointer, through_library}) CHECK(catcher(action) == 1);
  }
}

int main() {
  std::thread other{rounds};
  rounds();
  other.join();
  printf("destroyed %ld\n", destroyed);
  state_tallies();
}
