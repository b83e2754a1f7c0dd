#include "target/namespaces.h"

#include <absl/strings/numbers.h>

#include <filesystem>

#include "base/fd.h"
#include "base/text.h"
#include "target/process.h"

namespace sonde {
namespace {

// Returns a task's id in each PID namespace, from that of /proc inwards.
std::vector<std::string> ids_by_namespace(const std::string& folder) {
  return values_of(folder + "/status", "NSpid:");
}

// Returns the offset from the initial time namespace, or zero on a kernel without time namespaces.
int64_t monotonic_offset_ns(const std::string& folder) {
  const std::vector<std::string> words = values_of(folder + "/timens_offsets", "monotonic");
  int64_t seconds = 0;
  int64_t nanoseconds = 0;
  if (words.size() != 2 || !absl::SimpleAtoi(words[0], &seconds) || !absl::SimpleAtoi(words[1], &nanoseconds))
    return 0;
  return seconds * 1'000'000'000 + nanoseconds;
}

}  // namespace

pid_t outer_thread_id(pid_t pid, pid_t own_id) {
  static const size_t own_depth = ids_by_namespace("/proc/self").size();
  const std::string folder = proc_folder(pid);
  if (ids_by_namespace(folder).size() <= own_depth) return own_id;
  // The thread that asks is most often the newest.
  const std::vector<std::string> tasks = names_in_folder(folder + "/task");
  for (auto task = tasks.rbegin(); task != tasks.rend(); ++task) {
    const std::vector<std::string> ids = ids_by_namespace(fmt::format("{}/task/{}", folder, *task));
    if (ids.size() > own_depth && ids.back() == std::to_string(own_id))
      return static_cast<pid_t>(parse_number(ids[own_depth - 1]).value_or(own_id));
  }
  return own_id;
}

std::optional<int64_t> time_namespace_offset_ns(pid_t pid) {
  const std::string folder = proc_folder(pid);
  std::error_code unreadable;
  if (std::filesystem::read_symlink(folder + "/ns/time", unreadable) !=
      std::filesystem::read_symlink(folder + "/ns/time_for_children", unreadable))
    return std::nullopt;
  return monotonic_offset_ns(folder);
}

}  // namespace sonde
