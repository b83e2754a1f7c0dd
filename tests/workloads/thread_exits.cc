// pthread_exit and both kinds of cancellation, which unwind through hooked frames.
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <initializer_list>

#include "workload.h"

enum class Ending { exits, deferred, asynchronous };

static std::atomic<int> destroyed;
static volatile bool waiting;  // Cancellation must not land in an atomic's noexcept functions.

struct Guard {
  ~Guard() { ++destroyed; }
};

static void (*volatile spin_step)();

OUT_OF_LINE void spin() { BARRIER(); }

OUT_OF_LINE void spin_forever() {
  for (;;) spin_step();
}

OUT_OF_LINE void descend(int depth, Ending ending) {
  TALLY();
  const Guard guard;
  if (depth > 0) return descend(depth - 1, ending);
  if (ending == Ending::exits) pthread_exit(&destroyed);
  if (ending == Ending::asynchronous) pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, nullptr);
  spin_step = [] {
    waiting = true;
    spin();
  };
  if (ending == Ending::asynchronous) spin_forever();
  waiting = true;
  for (;;) pause();
}

OUT_OF_LINE void* run(void* ending) {
  TALLY();
  descend(4, *static_cast<Ending*>(ending));
  return nullptr;
}

OUT_OF_LINE void* outlive_main(void* main_thread) {
  TALLY();
  CHECK(pthread_join(*static_cast<pthread_t*>(main_thread), nullptr) == 0);
  printf("destroyed %d\n", destroyed.load());
  state_tallies();
  return nullptr;
}

int main() {
  for (int round = 0; round < 40; ++round) {
    for (Ending ending : {Ending::exits, Ending::deferred, Ending::asynchronous}) {
      pthread_t thread{};
      waiting = false;
      const int before = destroyed;
      CHECK(pthread_create(&thread, nullptr, run, &ending) == 0);
      while (ending != Ending::exits && !waiting) usleep(100);
      if (ending != Ending::exits) CHECK(pthread_cancel(thread) == 0);
      void* result = nullptr;
      CHECK(pthread_join(thread, &result) == 0 &&
            result == (ending == Ending::exits ? &destroyed : PTHREAD_CANCELED));
      CHECK(destroyed == before + 5);
    }
  }
  static pthread_t self = pthread_self();
  pthread_t last{};
  CHECK(pthread_create(&last, nullptr, outlive_main, &self) == 0);
  descend(2, Ending::exits);
}
