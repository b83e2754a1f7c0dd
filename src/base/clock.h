// The clock of a live run.
//
// The kernel stamps BPF's, perf's and ftrace's records with its own monotonic clock. Within a time namespace,
// CLOCK_MONOTONIC is ahead of that or behind it. sonde takes that offset out, so that its times and the
// kernel's can be compared.
#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>

#include "base/fd.h"

namespace sonde {

// How far this process's CLOCK_MONOTONIC is ahead of the kernel's.
std::chrono::nanoseconds own_clock_offset();

// The time since the epoch of its own clock.
template <typename AnyClock, typename Duration>
int64_t nanoseconds_of(std::chrono::time_point<AnyClock, Duration> time) {
  return std::chrono::nanoseconds{time.time_since_epoch()}.count();
}

// NOLINTBEGIN(readability-identifier-naming): the standard library names a clock's members.
struct KernelClock {
  using duration = std::chrono::nanoseconds;
  using rep = duration::rep;
  using period = duration::period;
  using time_point = std::chrono::time_point<KernelClock>;
  static constexpr bool is_steady = true;

  static time_point now() {
    return time_point{std::chrono::steady_clock::now().time_since_epoch() - own_clock_offset()};
  }
  static int64_t now_ns() { return nanoseconds_of(now()); }
};
// NOLINTEND(readability-identifier-naming)

timespec timespec_of(std::chrono::nanoseconds duration);

// A descriptor that becomes readable at the end of each period, and does not block.
Result<Fd> periodic_timer(std::chrono::nanoseconds period);

}  // namespace sonde
