#include "syscall/codes.h"

#include <fmt/core.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <string>

namespace sonde {
namespace {

constexpr int64_t kFirstKernelCode = 512;

constexpr std::pair<std::string_view, std::string_view> kKernelCodes[] = {
    {"ERESTARTSYS", "To be restarted if SA_RESTART is set"},
    {"ERESTARTNOINTR", "To be restarted"},
    {"ERESTARTNOHAND", "To be restarted if no handler"},
    {"ENOIOCTLCMD", "No such ioctl command"},
    {"ERESTART_RESTARTBLOCK", "Interrupted by signal"},
    {"EPROBE_DEFER", "The driver asks to be probed again"},
    {"EOPENSTALE", "Open found a stale entry"},
    {"ENOPARAM", "No such parameter"},
    {},
    {"EBADHANDLE", "Bad NFS file handle"},
    {"ENOTSYNC", "Update out of step"},
    {"EBADCOOKIE", "Stale cookie"},
    {"ENOTSUPP", "Not supported"},
    {"ETOOSMALL", "Buffer or request too small"},
    {"ESERVERFAULT", "Fault in the server"},
    {"EBADTYPE", "Type not supported by the server"},
    {"EJUKEBOX", "Begun, but will not end in time"},
    {"EIOCBQUEUED", "Queued"},
};

std::pair<std::string_view, std::string_view> describe(int64_t code) {
  if (code >= kFirstKernelCode && code < kFirstKernelCode + std::ssize(kKernelCodes))
    return kKernelCodes[code - kFirstKernelCode];
  const char* name =
      code > 0 && code < kFirstKernelCode ? ::strerrorname_np(static_cast<int>(code)) : nullptr;
  if (name == nullptr) return {};
  return {name, ::strerrordesc_np(static_cast<int>(code))};
}

}  // namespace

std::string_view error_name(int64_t code) { return describe(code).first; }
std::optional<int64_t> error_code(std::string_view name) {
  // These names are aliases, which error_name() never gives.
  if (name == "EWOULDBLOCK") return EWOULDBLOCK;
  if (name == "EDEADLOCK") return EDEADLOCK;
  if (name == "ENOTSUP") return ENOTSUP;
  for (int64_t code = 1; name.starts_with('E') && code < kFirstKernelCode + std::ssize(kKernelCodes);
       ++code) {
    if (error_name(code) == name) return code;
  }
  return std::nullopt;
}

std::string_view error_text(int64_t code) { return describe(code).second; }
bool is_restart(int64_t code) { return code >= kFirstKernelCode && error_name(code).starts_with("ERESTART"); }

std::string_view signal_name(int64_t number) {
  constexpr int kFirstRealTime = 32;
  static const std::array<std::string, kMostSignals + 1> names = [] {
    std::array<std::string, kMostSignals + 1> all;
    for (int i = 1; i <= kMostSignals; ++i)
      all[i] = i < kFirstRealTime ? fmt::format("SIG{}", ::sigabbrev_np(i))
                                  : fmt::format("SIGRT_{}", i - kFirstRealTime);
    all[SIGIO] = "SIGIO";
    all[kFirstRealTime] = "SIGRTMIN";
    return all;
  }();
  return names[number > 0 && number <= kMostSignals ? static_cast<size_t>(number) : 0];
}

}  // namespace sonde
