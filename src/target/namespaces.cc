#include "target/namespaces.h"

#include <absl/strings/numbers.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "base/fd.h"
#include "base/text.h"
#include "target/code/mapped_code.h"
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

bool shares_namespace(pid_t pid, std::string_view kind) {
  std::error_code unreadable;
  return std::filesystem::read_symlink(fmt::format("{}/ns/{}", live_folder(pid), kind), unreadable) ==
         std::filesystem::read_symlink(fmt::format("/proc/self/ns/{}", kind), unreadable);
}

// An ordinary user must first enter the user namespace that owns the network's, which only a process with one
// thread can do. So a child does it, and shares sonde's table of descriptors.
Result<Fd> socket_in_network_of(pid_t pid, int type) {
  const Fd network = TRY(open_file(live_folder(pid) + "/ns/net"));
  const Fd users = TRY(open_file(live_folder(pid) + "/ns/user"));
  Fd place = TRY(open_file("/", O_PATH));
  const auto child = static_cast<pid_t>(::syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0));
  if (child == 0) {
    const bool has_entered =
        ::setns(network.get(), CLONE_NEWNET) == 0 ||
        (::setns(users.get(), CLONE_NEWUSER) == 0 && ::setns(network.get(), CLONE_NEWNET) == 0);
    const int made = has_entered ? ::socket(AF_UNIX, type, 0) : -1;
    ::_exit(made >= 0 && ::dup3(made, place.get(), O_CLOEXEC) >= 0 && ::close(made) == 0 ? 0 : errno);
  }
  int status = 0;
  if (child < 0 || ::waitpid(child, &status, 0) < 0) return os_error(errno, "cannot start a process");
  if (status != 0) return os_error(WEXITSTATUS(status), "cannot enter its network namespace");
  return place;
}

}  // namespace sonde
