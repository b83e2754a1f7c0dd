// The one account of which code a running process has mapped, and of how to open the files behind it.
//
// A mapping's path is only a name. A package upgrade or a rebuild puts another file there, a container has
// its own file at the same path, and a file in memory never had a path. So a mapped file is opened through
// the mapping itself, and a file that is found by path counts only if it has the mapping's inode.
//
// /proc/PID shows a process through its first thread, and shows nothing once that thread has ended. All of
// these functions look through a thread that is still alive.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/fd.h"

namespace sonde {

// A range of addresses that a process may execute.
struct CodeMapping {
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t offset = 0;
  dev_t device = 0;    // The device as /proc and perf show it. On btrfs and overlayfs, stat() shows another.
  uint64_t inode = 0;  // Zero if there is no file.
  // The file's path as the process would name it, or a name such as "[vdso]". Anonymous memory has none.
  std::string path;
  bool is_deleted = false;  // The path no longer leads to this file.
  bool is_code = true;      // Only all_mappings() yields others.

  bool has_same_file(const CodeMapping& other) const {
    return device == other.device && inode == other.inode;
  }
};

// Returns the folder under /proc that shows the process's memory, root, descriptors and executable. It is
// good only as long as the thread behind it lives, so ask again rather than keep it.
std::string live_folder(pid_t pid);
// Does the same for a process that is known by its folder.
std::string live_folder(const std::string& process_folder);

// Returns the first thread if it is alive, and otherwise another one that is.
pid_t live_thread(pid_t pid);
bool is_thread_alive(pid_t pid, pid_t thread);

// Whether the two processes have one address space, as after vfork.
bool share_memory(pid_t one, pid_t other);

// Returns the executable mappings in order of address.
Result<std::vector<CodeMapping>> code_mappings(pid_t pid);
// Returns those of data too.
Result<std::vector<CodeMapping>> all_mappings(pid_t pid);
// Parses the executable ones from the text of a `maps` file.
std::vector<CodeMapping> parse_code_mappings(std::string_view maps);

// Returns one mapping for each file that the process has mapped as code, with its executable first.
Result<std::vector<CodeMapping>> loaded_objects(pid_t pid);

// Opens the very file that is mapped, and never another one that has its path. The mapping may come from an
// old perf record, for which the range, inode and path are enough. A file is found only while it is still at
// its path if the process has unmapped it or has ended, or if it is a library and the user has neither
// CAP_SYS_ADMIN nor CAP_CHECKPOINT_RESTORE.
Result<Fd> open_mapped_file(pid_t pid, const CodeMapping& mapping);
Result<Fd> open_mapped_file(const std::string& process_folder, const CodeMapping& mapping);

// Whether a file may have been loaded by the name `path`, which now leads to `resolved`. An upgrade of
// libz.so.1.2 to libz.so.1.3 changes where the link libz.so.1 leads.
bool was_loaded_from(const CodeMapping& mapping, std::string_view path, std::string_view resolved);

// The kernel adds " (deleted)" to the path of a file that has been removed or replaced.
std::string_view without_deletion_mark(std::string_view path);

}  // namespace sonde
