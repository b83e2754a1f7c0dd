#include "kernel/tracefs.h"

#include <linux/magic.h>
#include <mntent.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>

#include "base/text.h"
#include "kernel/private_mount.h"
#include "kernel/rights.h"

namespace sonde {
namespace {

constexpr const char* kUsualPlace = "/sys/kernel/tracing";

bool is_tracefs(const char* path) {
  struct statfs system {};
  return ::statfs(path, &system) == 0 && system.f_type == TRACEFS_MAGIC;
}

// This searches the mount table, because merely looking at /sys/kernel/debug/tracing mounts tracefs there.
std::optional<std::string> other_mount() {
  const std::unique_ptr<FILE, int (*)(FILE*)> table{::setmntent("/proc/self/mounts", "re"), ::endmntent};
  while (const mntent* mount = table ? ::getmntent(table.get()) : nullptr) {
    if (std::string_view{mount->mnt_type} == "tracefs" && is_tracefs(mount->mnt_dir)) return mount->mnt_dir;
  }
  return std::nullopt;
}

}  // namespace

Result<Tracefs> Tracefs::open() {
  if (is_tracefs(kUsualPlace)) return Tracefs{kUsualPlace};
  if (const std::optional<std::string> place = other_mount()) return Tracefs{*place};
  if (Fd mount = mount_privately("tracefs")) {
    std::string root = proc_path(mount);
    return Tracefs{std::move(root), std::move(mount)};
  }
  if (errno == ENODEV) return error("this kernel has no tracefs; it needs CONFIG_FTRACE");
  if (errno != EPERM && errno != EACCES)
    return os_error(errno, "tracefs is not mounted, and sonde cannot mount it");
  return Error{"tracefs is not mounted, and sonde cannot mount it: " + why_denied("run as root"), EACCES};
}

Result<Fd> Tracefs::open_file(std::string_view name, int flags) const {
  Result<Fd> file = sonde::open_file(fmt::format("{}/{}", root_, name), flags);
  if (file) return file;
  const int code = file.error().os_code;
  const std::string what =
      fmt::format("cannot {} {} in tracefs", flags == O_RDONLY ? "read" : "change", name);
  if (code != EPERM && code != EACCES) return describe_os_error(code, what);
  const std::string cure = flags != O_RDONLY ? "run as root, or with CAP_DAC_OVERRIDE"
                                             : fmt::format(
                                                   "run as root or with CAP_DAC_READ_SEARCH, or open it to "
                                                   "your group: mount -o remount,mode=750,gid={} {}",
                                                   ::getgid(), root_);
  return Error{fmt::format("{}: {}", what, why_denied(cure)), code};
}

Result<std::string> Tracefs::read(std::string_view name) const {
  constexpr size_t kLargest = size_t{256} << 20;
  return read_all(TRY(open_file(name)).get(), kLargest, fmt::format("{} in tracefs", name));
}

bool Tracefs::has(std::string_view name) const { return may_access(fmt::format("{}/{}", root_, name), F_OK); }

// available_events is far faster to read than the events' folders, but it leaves out ftrace's own events.
Result<std::vector<Tracepoint>> Tracefs::tracepoints() const {
  const std::string text = TRY(read("available_events"));
  std::vector<std::string_view> lines = words_of(text);
  std::vector<std::string> own;
  for (const std::string& name : names_in_folder(root_ + "/events/ftrace")) {
    if (has(event_file({"ftrace", name}, "id"))) own.push_back("ftrace:" + name);
  }
  lines.insert(lines.end(), own.begin(), own.end());
  std::ranges::sort(lines);
  lines.erase(std::unique(lines.begin(), lines.end()), lines.end());
  std::vector<Tracepoint> all;
  all.reserve(lines.size());
  for (const std::string_view line : lines) {
    const size_t colon = line.find(':');
    all.push_back({std::string{line.substr(0, colon)}, std::string{line.substr(colon + 1)}});
  }
  return all;
}

Result<uint64_t> Tracefs::id_of(const Tracepoint& tracepoint) const {
  const std::optional<uint64_t> id = parse_number(trimmed(TRY(read(event_file(tracepoint, "id")))));
  if (!id) return error("tracefs gives no number for {}", tracepoint.text());
  return *id;
}

std::string event_file(const Tracepoint& tracepoint, std::string_view file) {
  return fmt::format("events/{}/{}/{}", tracepoint.system, tracepoint.name, file);
}

}  // namespace sonde
