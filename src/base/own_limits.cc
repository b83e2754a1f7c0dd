#include "base/own_limits.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

namespace sonde {
namespace {

constexpr size_t kUsualStack = 8 << 20;
constexpr std::array kMemoryLimits = {RLIMIT_AS, RLIMIT_DATA};

std::array<std::optional<rlimit>, kMemoryLimits.size()> inherited;

rlimit limit_on(__rlimit_resource resource) {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(resource, &limit);
  return limit;
}

rlim_t memory_limit() { return std::min(limit_on(RLIMIT_AS).rlim_cur, limit_on(RLIMIT_DATA).rlim_cur); }

void lift_memory_limits() {
  for (size_t i = 0; i < kMemoryLimits.size(); ++i) {
    const rlimit limit = limit_on(kMemoryLimits[i]);
    if (limit.rlim_cur == RLIM_INFINITY) continue;
    inherited[i] = limit;
    // Only root can raise the hard limit.
    for (const rlimit raised : {rlimit{limit.rlim_max, limit.rlim_max}, rlimit{RLIM_INFINITY, RLIM_INFINITY}})
      ::setrlimit(kMemoryLimits[i], &raised);
  }
  // Otherwise each thread reserves 64 MiB for a heap of its own.
  if (memory_limit() != RLIM_INFINITY) ::mallopt(M_ARENA_MAX, 1);
}

// It stays on the main thread, which is the one that takes signals and that children have as their parent.
int run_on_usual_stack(const std::function<int()>& work) {
  static std::function<void()> pending;
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, kUsualStack);
  ::pthread_setattr_default_np(&attributes);
  ::pthread_attr_destroy(&attributes);
  void* stack =
      ::mmap(nullptr, kUsualStack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) return work();
  ::mprotect(stack, static_cast<size_t>(::getpagesize()), PROT_NONE);
  int result = 0;
  pending = [&] { result = work(); };
  ucontext_t outer;
  ucontext_t inner;
  ::getcontext(&inner);
  inner.uc_stack = {stack, 0, kUsualStack};
  inner.uc_link = &outer;
  ::makecontext(
      &inner, [] { pending(); }, 0);
  ::swapcontext(&outer, &inner);
  return result;
}

}  // namespace

int run_beyond_limits(const std::function<int()>& work) {
  lift_memory_limits();
  return limit_on(RLIMIT_STACK).rlim_cur < kUsualStack ? run_on_usual_stack(work) : work();
}

void restore_inherited_limits() {
  for (size_t i = 0; i < kMemoryLimits.size(); ++i) {
    if (const std::optional<rlimit>& limit = inherited[i]) ::setrlimit(kMemoryLimits[i], &*limit);
  }
}

size_t largest_buffer() {
  constexpr size_t kShares = 16;
  constexpr size_t kSmallest = 1 << 20;
  return std::bit_floor(std::max(memory_limit() / kShares, kSmallest));
}

}  // namespace sonde
