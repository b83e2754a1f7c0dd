// usage: always_unwinding coroutines|handler. It is nearly always in the unwinder, until the file "enough"
// exists. Either each of many coroutines throws as it is resumed, or a signal handler takes backtraces.
#include <execinfo.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <string_view>

#include "workload.h"

namespace {

struct Coroutine {
  ucontext_t context;
  std::array<char, 1 << 15> stack;
};

std::array<Coroutine, 2000> coroutines;
ucontext_t scheduler;
Coroutine* current;

OUT_OF_LINE void yield_and_throw(int depth) {
  if (depth > 0) yield_and_throw(depth - 1);
  BARRIER();
  swapcontext(&current->context, &scheduler);
  if (current != nullptr) throw depth;
}

OUT_OF_LINE void run_coroutine() {
  for (;;) {
    try {
      yield_and_throw(4);
    } catch (int depth) {
      CHECK(depth == 0);
    }
  }
}

void resume_all() {
  for (Coroutine& coroutine : coroutines) {
    current = &coroutine;
    if (coroutine.context.uc_stack.ss_sp == nullptr) {
      getcontext(&coroutine.context);
      coroutine.context.uc_stack = {coroutine.stack.data(), 0, coroutine.stack.size()};
      makecontext(&coroutine.context, run_coroutine, 0);
    }
    swapcontext(&scheduler, &coroutine.context);
  }
}

OUT_OF_LINE void tiny() { BARRIER(); }

void take_backtraces(int /*signal*/) {
  std::array<void*, 16> callers{};
  for (const long start = now_ns(); now_ns() - start < 800000;) backtrace(callers.data(), callers.size());
  ualarm(100, 0);
}

}  // namespace

int main(int count, char** words) {
  CHECK(count == 2);
  const bool has_coroutines = std::string_view{words[1]} == "coroutines";
  signal(SIGALRM, take_backtraces);
  if (!has_coroutines) take_backtraces(0);
  puts("ready");
  fflush(stdout);
  while (access("enough", F_OK) != 0) {
    if (has_coroutines) resume_all();
    for (int i = 0; i < 10000; ++i) tiny();
  }
}
