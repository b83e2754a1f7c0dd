#include "target/cgroup.h"

#include <mntent.h>
#include <unistd.h>

#include <filesystem>
#include <memory>

#include "base/text.h"

namespace sonde {
namespace {

// Returns the hierarchy's mount point. A version 1 mount of perf_event takes that controller from version 2.
std::string hierarchy(Hierarchy which) {
  const std::unique_ptr<FILE, int (*)(FILE*)> table{::setmntent("/proc/self/mounts", "re"), ::endmntent};
  std::string unified;
  while (const mntent* mount = table ? ::getmntent(table.get()) : nullptr) {
    const std::string_view type = mount->mnt_type;
    if (which == Hierarchy::of_perf_events && type == "cgroup" && ::hasmntopt(mount, "perf_event") != nullptr)
      return mount->mnt_dir;
    if (type == "cgroup2" && unified.empty()) unified = mount->mnt_dir;
  }
  return unified;
}

}  // namespace

Result<Fd> open_cgroup(const std::string& name, Hierarchy which) {
  const std::string root = hierarchy(which);
  if (root.empty()) return error("no cgroup hierarchy is mounted; try: mount -t cgroup2 none /sys/fs/cgroup");
  const std::filesystem::path path =
      std::filesystem::path{name.starts_with(root) ? name : root + "/" + name}.lexically_normal();
  Result<Fd> folder = open_file(path, O_RDONLY | O_DIRECTORY);
  if (folder || folder.error().os_code != ENOENT) return folder;
  std::vector<std::string> others = names_in_folder(path.parent_path());
  std::erase_if(others, [&](const std::string& other) {
    return ::access((path.parent_path() / other / "cgroup.procs").c_str(), F_OK) != 0;
  });
  return error("there is no cgroup {}{}", path.native(),
               did_you_mean(near_matches(path.filename().native(), others)));
}

std::vector<pid_t> processes_in_cgroup(const std::string& name) {
  const Result<Fd> top = open_cgroup(name, Hierarchy::unified);
  std::vector<pid_t> processes;
  for (std::vector<std::string> pending{top ? path_of(*top) : ""}; top && !pending.empty();) {
    const std::string folder = std::move(pending.back());
    pending.pop_back();
    const std::optional<std::string> members = read_setting(folder + "/cgroup.procs");
    if (!members) continue;
    for (const std::string_view word : words_of(*members))
      processes.push_back(static_cast<pid_t>(parse_number(word).value_or(0)));
    for (const std::string& inner : names_in_folder(folder))
      pending.push_back(fmt::format("{}/{}", folder, inner));
  }
  return processes;
}

}  // namespace sonde
