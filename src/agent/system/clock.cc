#include "agent/system/clock.h"

#include <ctime>

#include "agent/process.h"
#include "agent/system/sandbox.h"

namespace sonde::agent {
namespace {

constexpr int64_t kSecond = 1'000'000'000;

int (*vdso_clock)(clockid_t, timespec*);
bool counter_faults;
std::atomic<bool> is_coarse;
// One moment by both clocks, from which ticks are computed.
uint64_t origin_ticks;
int64_t origin_ns;
// The coarse clock lags behind the others, and time must not seem to go back.
int64_t earliest_ns;

timespec read_kernel_clock() {
  timespec now{};
  // The vDSO reads the time-stamp counter if the kernel trusts that, and may make the system call otherwise.
  const bool may_use_vdso = vdso_clock != nullptr && !counter_faults &&
                            (sonde_uses_counter != 0 || may_call(SYS_clock_gettime, CLOCK_MONOTONIC, &now));
  if (may_use_vdso) {
    vdso_clock(CLOCK_MONOTONIC, &now);
  } else if (sys(SYS_clock_gettime, CLOCK_MONOTONIC, &now) != 0 && vdso_clock != nullptr) {
    vdso_clock(CLOCK_MONOTONIC_COARSE, &now);
    if (!is_coarse.exchange(true)) count_loss(AgentLoss::coarse_clock);
  }
  return now;
}

}  // namespace

uint32_t sonde_uses_counter;
uint64_t nanoseconds_per_tick;

void start_clock(uintptr_t vdso) {
  const ArenaHeader& header = process.header();
  sonde_uses_counter = header.trusts_counter;
  nanoseconds_per_tick = header.nanoseconds_per_tick;
  if (vdso != 0 && header.clock_in_vdso != 0)
    vdso_clock = reinterpret_cast<decltype(vdso_clock)>(vdso + header.clock_in_vdso);
}

void give_up_counter() {
  if (sonde_uses_counter != 0) {
    earliest_ns = origin_ns = monotonic_ns();
    origin_ticks = port::read_cycle_counter();
  }
  counter_faults = true;
  signal_fence();
  sonde_uses_counter = 0;
}

int64_t monotonic_ns() {
  const timespec now = read_kernel_clock();
  const int64_t time = now.tv_sec * kSecond + now.tv_nsec - process.clock_offset_ns;
  return time > earliest_ns ? time : earliest_ns;
}

// A reading that the thread was interrupted in cannot be paired with the counter.
int64_t EventClock::read_kernels_clock() {
  constexpr uint64_t kLongestReading = 250;
  constexpr uint64_t kLifetime = 50'000;
  if (sonde_uses_counter == 0) return monotonic_ns();
  const uint64_t before = port::read_cycle_counter();
  const int64_t now = monotonic_ns();
  const uint64_t taken = port::read_cycle_counter() - before;
  if (taken > kLongestReading) return now;
  offset_ns_ = now - nanoseconds_in(before + taken / 2);
  signal_fence();
  valid_until_ = before + kLifetime;
  return now;
}

bool is_clock_coarse() { return is_coarse.load(std::memory_order_relaxed); }

uint64_t ticks_by_kernel() {
  const auto elapsed = static_cast<__uint128_t>(monotonic_ns() - origin_ns);
  return origin_ticks + static_cast<uint64_t>(elapsed * process.header().ticks_per_nanosecond >> 32);
}

void nap() {
  constexpr timespec kNap{0, kSecond / kNapsPerSecond};
  constexpr int kPauses = 4000;  // Each takes 10 to 50 ns.
  if (sys(SYS_nanosleep, &kNap, nullptr) != kForbidden) return;
  for (int i = 0; i < kPauses; ++i) port::pause();
}

}  // namespace sonde::agent
