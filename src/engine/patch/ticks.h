// The ticks in which the hooks measure time, and their rate. See agent/system/clock.h.
#pragma once

#include <dlfcn.h>
#include <sys/auxv.h>

#include <chrono>
#include <cstdint>
#include <thread>

#include "base/clock.h"
#include "base/fd.h"
#include "port/machine.h"

namespace sonde::patch {

// The kernel takes the time-stamp counter off this list if it drifts, stops, or differs between CPUs.
inline bool kernel_trusts_counter() {
  const std::optional<std::string> sources =
      read_setting("/sys/devices/system/clocksource/clocksource0/available_clocksource");
  return !sources ||
         (" " + *sources + " ").find(fmt::format(" {} ", port::kCycleCounterSource)) != std::string::npos;
}

// The kind of tick is decided once, since ticks of the two kinds cannot be compared.
inline bool ticks_are_counters() {
  static const bool is_trusted = kernel_trusts_counter();
  return is_trusted;
}

// This makes ticks from the kernel's clock about as long as the counter's, so the same thresholds serve.
constexpr uint64_t kKernelTicksPerNanosecond = 3;

inline uint64_t read_ticks() {
  if (ticks_are_counters()) return port::read_cycle_counter();
  return static_cast<uint64_t>(KernelClock::now_ns()) * kKernelTicksPerNanosecond;
}

// The offset of clock_gettime in the vDSO, which is the same in every process. Zero if there is none.
inline uint32_t clock_place_in_vdso() {
  void* vdso = ::dlopen("linux-vdso.so.1", RTLD_LAZY | RTLD_NOLOAD);
  const void* function = vdso != nullptr ? ::dlsym(vdso, "__vdso_clock_gettime") : nullptr;
  return function != nullptr
             ? static_cast<uint32_t>(reinterpret_cast<uintptr_t>(function) - ::getauxval(AT_SYSINFO_EHDR))
             : 0;
}

// Measures the length of a tick against the kernel's clock, over the life of this object.
class TickRate {
 public:
  double nanoseconds_per_tick() const {
    if (!ticks_are_counters()) return 1.0 / kKernelTicksPerNanosecond;
    // Each reading is good to some tens of nanoseconds.
    std::this_thread::sleep_until(start_.time + std::chrono::milliseconds{1});
    const Reading end = read();
    return std::chrono::duration<double, std::nano>{end.time - start_.time}.count() /
           static_cast<double>(end.ticks - start_.ticks);
  }

  struct Reading {
    KernelClock::time_point time;
    uint64_t ticks;
  };

  // Reads both clocks at one moment. It keeps the tightest of a few tries, in case one is interrupted.
  static Reading read() {
    Reading best{};
    uint64_t narrowest = UINT64_MAX;
    for (int attempt = 0; attempt < 5; ++attempt) {
      const uint64_t before = read_ticks();
      const auto time = KernelClock::now();
      const uint64_t width = read_ticks() - before;
      if (width >= narrowest) continue;
      narrowest = width;
      best = {time, before + width / 2};
    }
    return best;
  }

 private:
  Reading start_ = read();
};

}  // namespace sonde::patch
