#include "base/clock.h"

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

}  // namespace sonde
