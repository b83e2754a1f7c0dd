#include "base/clock.h"

#include <sys/timerfd.h>

#include <sys/stat.h>

#include <fstream>
#include <string>

namespace sonde {
namespace {

std::chrono::nanoseconds read_clock_offset() {
  // The file tells of the namespace that children get. Linux 6.1 leaves `unshare --time sonde` itself outside
  // that.
  constexpr ino_t kFirstTimeNamespace = 0xeffffffa;
  struct stat own {};
  if (::stat("/proc/self/ns/time", &own) != 0 || own.st_ino == kFirstTimeNamespace) return {};
  std::ifstream offsets{"/proc/self/timens_offsets"};
  std::string clock;
  for (int64_t seconds = 0, nanoseconds = 0; offsets >> clock >> seconds >> nanoseconds;) {
    if (clock == "monotonic") return std::chrono::seconds{seconds} + std::chrono::nanoseconds{nanoseconds};
  }
  return {};
}

}  // namespace

std::chrono::nanoseconds own_clock_offset() {
  static const std::chrono::nanoseconds offset = read_clock_offset();
  return offset;
}

timespec timespec_of(std::chrono::nanoseconds duration) {
  using namespace std::chrono_literals;
  return {duration / 1s, (duration % 1s) / 1ns};
}

Result<Fd> periodic_timer(std::chrono::nanoseconds period) {
  const itimerspec schedule{timespec_of(period), timespec_of(period)};
  Fd timer{::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)};
  if (!timer || ::timerfd_settime(timer.get(), 0, &schedule, nullptr) != 0)
    return os_error(errno, "cannot make a timer");
  return timer;
}

}  // namespace sonde
