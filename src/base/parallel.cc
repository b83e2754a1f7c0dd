#include "base/parallel.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <vector>

namespace sonde {

void parallel_for(size_t count, const std::function<void(size_t)>& body) {
  cpu_set_t allowed;
  const size_t cpus = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  std::atomic<size_t> next = 0;
  auto work = [&] {
    for (size_t i = next++; i < count; i = next++) body(i);
  };
  const auto start = [](void* shared) -> void* {
    (*static_cast<decltype(work)*>(shared))();
    return nullptr;
  };
  // A helper that cannot be started, at a process limit, only makes the loop slower.
  std::vector<pthread_t> helpers;
  for (size_t i = 1; i < std::min(cpus, count); ++i) {
    pthread_t helper{};
    if (::pthread_create(&helper, nullptr, start, &work) == 0) helpers.push_back(helper);
  }
  work();
  for (const pthread_t helper : helpers) ::pthread_join(helper, nullptr);
}

}  // namespace sonde
