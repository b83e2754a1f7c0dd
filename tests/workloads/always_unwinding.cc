// usage: always_unwinding coroutines|handler|cancel. It is nearly always in the unwinder, until the file
// "enough" exists. Each of many coroutines throws as it is resumed, or a signal handler reads the unwinder's
// tables, or threads are cancelled wherever they are.
#include <pthread.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <memory>
#include <string_view>

#include "workload.h"

extern "C" const int* _Unwind_Find_FDE(greg_t address, void* bases);  // NOLINT: this is libgcc's name.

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

// Its time goes to its first instructions, which a hook moves.
OUT_OF_LINE void tiny() { asm volatile("pause; pause; pause"); }

// This reads the table for the interrupted code again and again, as if it were a very slow unwinder.
void read_unwind_table(int /*signal*/, siginfo_t* /*cause*/, void* context) {
  std::array<void*, 3> bases{};
  const greg_t pc = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP];
  const volatile int* length = _Unwind_Find_FDE(pc, bases.data());
  for (long i = 0; i < 4000000 && length != nullptr; ++i) CHECK(*length > 0);
  ualarm(500, 0);
}

OUT_OF_LINE void spin() {
  pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, nullptr);  // NOLINT: this is what is being tested.
  for (;;) tiny();
}

void* await_cancellation(void* is_unwound) {
  const std::shared_ptr<void> mark{is_unwound, [](void* flag) { *static_cast<bool*>(flag) = true; }};
  // The call is indirect, so that the compiler expects the thread to be unwound through it.
  void (*volatile indirect)() = spin;
  indirect();
  return nullptr;
}

void cancel_thread() {
  bool is_unwound = false;
  pthread_t thread{};
  CHECK(pthread_create(&thread, nullptr, await_cancellation, &is_unwound) == 0);
  usleep(50);
  CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, nullptr) == 0 && is_unwound);
}

}  // namespace

int main(int count, char** words) {
  CHECK(count == 2);
  const std::string_view mode = words[1];
  struct sigaction action {};
  action.sa_sigaction = read_unwind_table;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGALRM, &action, nullptr);
  if (mode == "handler") ualarm(500, 0);
  puts("ready");
  fflush(stdout);
  while (access("enough", F_OK) != 0) {
    if (mode == "coroutines") resume_all();
    if (mode == "cancel") cancel_thread();
    for (int i = 0; i < 10000 && mode == "handler"; ++i) tiny();
  }
}
