#include "target/code/code_census.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "target/process.h"

namespace sonde {

bool has_agent(std::span<const CodeMapping> mappings) {
  return std::ranges::any_of(mappings, [](const CodeMapping& mapping) {
    return mapping.is_code && mapping.path.starts_with("/memfd:sonde-agent");
  });
}

// On btrfs and overlayfs, stat() and /proc show different devices, so an equal name will do instead.
bool maps_file(const CodeMapping& mapping, const ElfFile& file) {
  return mapping.inode == file.id().inode &&
         (mapping.device == file.id().device || base_name(mapping.path) == base_name(file.path()));
}

CodeCensus CodeCensus::take() {
  const std::string own = proc_folder(::getpid());
  CodeCensus census;
  for (const std::string& name : names_in_folder("/proc")) {
    Process process{"/proc/" + name};
    if (!parse_number(name) || process.folder == own) continue;
    process.files = parse_code_mappings(read_setting(live_folder(process.folder) + "/maps").value_or(""));
    std::erase_if(process.files, [](const CodeMapping& mapping) { return mapping.inode == 0; });
    if (!process.files.empty()) census.processes_.push_back(std::move(process));
  }
  return census;
}

std::vector<const CodeCensus::Process*> CodeCensus::users_of(const ElfFile& file) const {
  std::vector<const Process*> users;
  for (const Process& process : processes_) {
    if (std::ranges::any_of(process.files, [&](const CodeMapping& one) { return maps_file(one, file); }))
      users.push_back(&process);
  }
  return users;
}

std::vector<ViewedFile> CodeCensus::replaced_versions_of(const std::string& path) const {
  std::error_code ignored;
  const std::string resolved = std::filesystem::weakly_canonical(path, ignored);
  std::vector<const CodeMapping*> taken;
  std::vector<ViewedFile> versions;
  for (const Process& process : processes_) {
    for (const CodeMapping& mapping : process.files) {
      const auto is_same = [&](const CodeMapping* other) { return mapping.has_same_file(*other); };
      if (!mapping.is_deleted || !was_loaded_from(mapping, path, resolved) ||
          std::ranges::any_of(taken, is_same))
        continue;
      // In a container, the same path names another file.
      if (!std::filesystem::equivalent(live_folder(process.folder) + "/root", "/", ignored)) continue;
      if (Result<Fd> file = open_mapped_file(process.folder, mapping)) {
        taken.push_back(&mapping);
        versions.push_back({file.take(), mapping.path});
      }
    }
  }
  return versions;
}

}  // namespace sonde
