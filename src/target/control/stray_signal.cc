#include "target/control/stray_signal.h"

#include <algorithm>
#include <csignal>
#include <ctime>

#include "base/text.h"
#include "target/process.h"

namespace sonde {
namespace {

// A child that is old and asleep takes longer to wake and end than a thread is usually traced for.
bool may_end_soon(const std::string& child) {
  const std::optional<TaskStat> stat = read_task_stat("/proc/" + child);
  if (!stat || stat->state == 'Z') return false;
  timespec uptime{};
  ::clock_gettime(CLOCK_BOOTTIME, &uptime);
  return stat->state != 'S' || static_cast<double>(uptime.tv_sec) <= stat->start_seconds + 1;
}

}  // namespace

bool may_get_stray_signal(const std::string& folder, bool is_forking) {
  const std::vector<std::string> children = values_of(folder + "/children", "");
  if (children.empty() && !is_forking) return false;
  const std::string status = read_setting(folder + "/status").value_or("");
  // No signal is sent if it is ignored outright. One that is caught or blocked may go to any thread anyway.
  const uint64_t not_default =
      number_in(status, "SigIgn:", 16) | number_in(status, "SigCgt:", 16) | number_in(status, "SigBlk:", 16);
  if (number_in(status, "Threads:") < 2 || (not_default >> (SIGCHLD - 1) & 1) != 0) return false;
  return is_forking || std::ranges::any_of(children, may_end_soon);
}

}  // namespace sonde
