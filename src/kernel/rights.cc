#include "kernel/rights.h"

#include <absl/strings/numbers.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "base/fd.h"
#include "base/text.h"

namespace sonde {
namespace {

bool in_user_namespace() {
  const std::optional<std::string> map = read_setting("/proc/self/uid_map");
  return map && words_of(*map) != std::vector<std::string_view>{"0", "0", "4294967295"};
}

std::string why_privilege_is_not_enough() {
  if (read_setting("/sys/kernel/security/lockdown").value_or("").find("[confidentiality]") !=
      std::string::npos)
    return "the kernel is locked down; boot it with lockdown=integrity or without Secure Boot";
  if (::prctl(PR_GET_SECCOMP) > 0)
    return "a seccomp filter or a security policy forbids it; in a container, ask for a profile that allows "
           "tracing";
  return "this machine's kernel or security policy refuses it even to root";
}

}  // namespace

bool has_own_capability(unsigned capability) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return ::syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[capability / 32].effective >> capability % 32 & 1) != 0;
}

bool has_capability(unsigned capability) { return has_own_capability(capability) && !in_user_namespace(); }

bool may_use_bpf() {
  return has_capability(CAP_SYS_ADMIN) || (has_capability(CAP_BPF) && has_capability(CAP_PERFMON));
}

std::string why_perf_is_denied(PerfAccess wanted) {
  if (has_capability(CAP_SYS_ADMIN)) return why_privilege_is_not_enough();
  int paranoid = 0;
  if (!absl::SimpleAtoi(read_setting("/proc/sys/kernel/perf_event_paranoid").value_or(""), &paranoid))
    return why_denied("run as root");
  const int needed = static_cast<int>(wanted);
  // At Debian's level 3, only CAP_SYS_ADMIN is enough.
  if (has_capability(CAP_PERFMON) && paranoid > 2)
    return fmt::format(
        "kernel.perf_event_paranoid is {}, at which CAP_PERFMON is not enough; run as root, or set it to 2",
        paranoid);
  if (paranoid > needed && !has_capability(CAP_PERFMON)) {
    return fmt::format("kernel.perf_event_paranoid is {}; {}", paranoid,
                       why_denied(fmt::format("run as root{}, or: sysctl kernel.perf_event_paranoid={}",
                                              paranoid > 2 ? "" : " or with CAP_PERFMON", needed)));
  }
  return why_denied("another user's process, or this kind of event, needs root or CAP_PERFMON");
}

std::string why_addresses_are_hidden() {
  return "the kernel hides its addresses" +
         (read_setting("/proc/sys/kernel/kptr_restrict") == "2"
              ? " even from root; try: sysctl kernel.kptr_restrict=1"
              : std::string{::geteuid() == 0 ? " from a root without CAP_SYSLOG"
                                             : "; run as root, or with CAP_SYSLOG"});
}

std::string why_denied(std::string_view cure) {
  if (has_capability(CAP_SYS_ADMIN)) return why_privilege_is_not_enough();
  if (::geteuid() != 0) return std::string{cure};
  return in_user_namespace()
             ? "root of a user namespace has no right to trace; run as the machine's own root"
             : "root lacks CAP_SYS_ADMIN here; in a container, grant it, or run sonde on the host";
}

}  // namespace sonde
