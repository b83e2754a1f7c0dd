// The time-stamp counter, which the hooks read, and its rate.
#pragma once

#include <dlfcn.h>
#include <sys/auxv.h>
#include <x86intrin.h>

#include <chrono>
#include <cstdint>
#include <thread>

namespace sonde::patch {

inline uint64_t read_ticks() { return __rdtsc(); }

// Every process has the same vDSO. Zero if there is none.
inline uint32_t clock_place_in_vdso() {
  void* vdso = ::dlopen("linux-vdso.so.1", RTLD_LAZY | RTLD_NOLOAD);
  const void* function = vdso != nullptr ? ::dlsym(vdso, "__vdso_clock_gettime") : nullptr;
  return function != nullptr
             ? static_cast<uint32_t>(reinterpret_cast<uintptr_t>(function) - ::getauxval(AT_SYSINFO_EHDR))
             : 0;
}

// Measures the rate against the system's clock over the time that it lives.
class TickRate {
 public:
  double nanoseconds_per_tick() const {
    // Each reading is good to some tens of nanoseconds.
    std::this_thread::sleep_until(start_.time + std::chrono::milliseconds{1});
    const Reading end = read();
    return std::chrono::duration<double, std::nano>{end.time - start_.time}.count() /
           static_cast<double>(end.ticks - start_.ticks);
  }

  struct Reading {
    std::chrono::steady_clock::time_point time;
    uint64_t ticks;
  };

  // The tightest of a few tries, in case one is interrupted.
  static Reading read() {
    Reading best{};
    uint64_t narrowest = UINT64_MAX;
    for (int attempt = 0; attempt < 5; ++attempt) {
      const uint64_t before = read_ticks();
      const auto time = std::chrono::steady_clock::now();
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
