// The agent's clocks.
//
// Calls are timed in ticks, which are normally the time-stamp counter's. The kernel may have found that
// counter unreliable, and a program can make the instruction that reads it fault. Ticks are then worked out
// from the kernel's own clock, and every hook takes its slow path.
#pragma once

#include <cstdint>

#include "agent/system/system.h"

namespace sonde::agent {

// Whether the hooks may read the time-stamp counter.
extern "C" uint32_t sonde_uses_counter;

extern uint64_t nanoseconds_per_tick;  // Multiplied by 2^32.

inline int64_t nanoseconds_in(uint64_t ticks) {
  return static_cast<int64_t>(static_cast<__uint128_t>(ticks) * nanoseconds_per_tick >> 32);
}

// Call it once the arena is mapped. `vdso` is where the kernel's code for the clock lies.
void start_clock(uintptr_t vdso);

// Switches to the kernel's clock. Call it before the program makes the time-stamp counter fault.
void give_up_counter();

// CLOCK_MONOTONIC as sonde reads it, whichever time namespace the process is in.
int64_t monotonic_ns();

// One thread's clock for handlers. It agrees with monotonic_ns() to some nanoseconds, at half the cost: it
// goes by the time-stamp counter, from a reading of the kernel's clock that is at most some microseconds old.
class EventClock {
 public:
  int64_t now_ns() {
    const uint64_t ticks = sonde_uses_counter != 0 ? port::read_cycle_counter() : UINT64_MAX;
    const int64_t now = ticks < valid_until_ ? nanoseconds_in(ticks) + offset_ns_ : read_kernels_clock();
    return latest_ns_ = now > latest_ns_ ? now : latest_ns_;
  }

 private:
  int64_t read_kernels_clock();

  int64_t offset_ns_;
  uint64_t valid_until_;  // In ticks.
  int64_t latest_ns_;
};

// Whether the only clock that is left advances in steps of milliseconds.
bool is_clock_coarse();

uint64_t ticks_by_kernel();
inline uint64_t read_clock() {
  return sonde_uses_counter != 0 ? port::read_cycle_counter() : ticks_by_kernel();
}

constexpr int kNapsPerSecond = 10'000;
// Sleeps for a moment, or spins in a sandbox that forbids sleeping.
void nap();

}  // namespace sonde::agent
