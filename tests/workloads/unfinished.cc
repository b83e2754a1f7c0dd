// Begins calls while sonde is there, and ends them afterwards: by returning, by an exception, in the middle
// of an exception, and in a coroutine that was switched away. It takes its words as joined.c does.
#include <execinfo.h>
#include <fcntl.h>
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>

#include <array>
#include <semaphore>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "workload.h"

namespace {

enum class Ending { by_return, by_throw, while_unwinding, after_backtrace };

std::counting_semaphore<> has_begun{0};
std::counting_semaphore<> may_end{0};
ucontext_t main_context;
ucontext_t coroutine_context;

void wait_for_end() {
  has_begun.release();
  may_end.acquire();
}

struct SlowToDestroy {
  ~SlowToDestroy() {
    try {
      throw std::logic_error{"within a destructor"};
    } catch (const std::logic_error&) {
      wait_for_end();
    }
  }
};

}  // namespace

extern "C" OUT_OF_LINE int innermost(Ending ending) {
  TALLY();
  if (ending == Ending::while_unwinding) {
    const SlowToDestroy slow;
    throw std::runtime_error{"early"};
  }
  std::array<void*, 32> frames{};
  if (ending == Ending::after_backtrace) CHECK(backtrace(frames.data(), frames.size()) >= 5);
  wait_for_end();
  if (ending == Ending::by_throw) throw std::runtime_error{"late"};
  return 1;
}

extern "C" OUT_OF_LINE int between(Ending ending) {
  TALLY();
  const std::string needs_unwinding(100, 'x');
  return innermost(ending) + (needs_unwinding.back() == 'x' ? 1 : 0);
}

extern "C" OUT_OF_LINE void outermost(Ending ending) {
  TALLY();
  const bool throws = ending == Ending::by_throw || ending == Ending::while_unwinding;
  try {
    CHECK(between(ending) == 2 && !throws);
  } catch (const std::runtime_error&) {
    CHECK(throws);
  }
}

extern "C" OUT_OF_LINE void switch_away() {
  TALLY();
  swapcontext(&coroutine_context, &main_context);
  throw std::runtime_error{"in a coroutine"};
}

extern "C" OUT_OF_LINE void coroutine() {
  try {
    switch_away();
  } catch (const std::runtime_error&) {
    puts("the coroutine has ended");
  }
}

extern "C" OUT_OF_LINE void fail() {
  TALLY();
  throw std::runtime_error{"as planned"};
}

// Rust raises a panic like this, by a jump to the unwinder.
extern "C" OUT_OF_LINE _Unwind_Reason_Code raise_foreign() {
  TALLY();
  static _Unwind_Exception foreign{};
  return _Unwind_RaiseException(&foreign);
}

extern "C" OUT_OF_LINE int catch_and_return() {
  TALLY();
  try {
    raise_foreign();
  } catch (...) {
    puts("the foreign exception was caught");
  }
  try {
    fail();
  } catch (const std::runtime_error&) {
    return 42;
  }
  return 0;
}

int main() {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  FILE* ask = fopen("ask", "r+");
  const int answer = open("answer", O_RDWR);
  std::vector<std::thread> threads;
  std::vector<char> stack(1 << 18);
  puts("ready");
  for (std::array<char, 32> word{}; fscanf(ask, "%31s", word.data()) == 1;) {
    const std::string_view asked = word.data();
    if (asked == "begin") {
      for (const Ending ending :
           {Ending::by_return, Ending::by_throw, Ending::while_unwinding, Ending::after_backtrace}) {
        threads.emplace_back(outermost, ending);
        has_begun.acquire();
      }
      getcontext(&coroutine_context);
      coroutine_context.uc_stack = {stack.data(), 0, stack.size()};
      coroutine_context.uc_link = &main_context;
      makecontext(&coroutine_context, coroutine, 0);
      swapcontext(&main_context, &coroutine_context);
    }
    if (asked == "end") {
      may_end.release(std::ssize(threads));
      for (std::thread& thread : threads) thread.join();
      threads.clear();
      swapcontext(&main_context, &coroutine_context);
    }
    if (asked == "catch") CHECK(catch_and_return() == 42);
    state_tallies();
    if (asked == "exit") return 0;
    CHECK(write(answer, "done\n", 5) == 5);
  }
  return 1;
}
