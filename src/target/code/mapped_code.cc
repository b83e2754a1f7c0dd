#include "target/code/mapped_code.h"

#include <absl/strings/str_replace.h>
#include <linux/kcmp.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "target/process.h"

namespace sonde {
namespace {

// Returns nothing if the link cannot be read.
std::string target_of_link(const std::string& link) {
  std::error_code ignored;
  return std::filesystem::read_symlink(link, ignored);
}

// A thread that has ended has no executable. One that we may not look at is taken to be alive.
bool shows_memory(const std::string& folder) {
  std::error_code failure;
  std::filesystem::read_symlink(folder + "/exe", failure).clear();
  return failure != std::errc::no_such_file_or_directory && failure != std::errc::no_such_process;
}

// A line is "START-END rwxp OFFSET MAJOR:MINOR INODE    PATH".
std::optional<CodeMapping> parse_mapping(std::string_view line, bool only_code) {
  const size_t execute_flag = line.find(' ') + 3;
  const bool is_code = execute_flag < line.size() && line[execute_flag] == 'x';
  if (only_code && !is_code) return std::nullopt;
  const std::vector<std::string_view> words = words_of(line);
  if (words.size() < 5) return std::nullopt;
  const auto hex = [](std::string_view word) { return parse_number(word, 16).value_or(0); };
  const std::vector<std::string_view> range = split(words[0], '-');
  const std::vector<std::string_view> device = split(words[3], ':');
  const std::string_view shown = words.size() > 5 ? line.substr(words[5].data() - line.data()) : "";
  const std::string_view path = without_deletion_mark(shown);
  return CodeMapping{
      hex(range.front()),
      hex(range.back()),
      hex(words[2]),
      makedev(static_cast<unsigned>(hex(device.front())), static_cast<unsigned>(hex(device.back()))),
      parse_number(words[4]).value_or(0),
      absl::StrReplaceAll(std::string{path}, {{"\\012", "\n"}}),
      path.size() != shown.size(),
      is_code};
}

std::vector<CodeMapping> parse_mappings(std::string_view maps, bool only_code) {
  std::vector<CodeMapping> mappings;
  for (const std::string_view line : split(maps, '\n')) {
    if (std::optional<CodeMapping> mapping = parse_mapping(line, only_code))
      mappings.push_back(*std::move(mapping));
  }
  return mappings;
}

// /proc gives the paths of a process that has changed its root as they are seen from ours.
void make_relative_to_root(std::string& path, const std::string& root) {
  if (root.size() > 1 && path.starts_with(root + "/")) path.erase(0, root.size());
}

// The file is not opened for reading until it is known to be the right one, since its owner may have put a
// device in its place.
std::optional<Fd> open_if_inode(const std::string& path, uint64_t inode) {
  const Result<Fd> place = open_file(path, O_PATH);
  struct stat status {};
  // overlayfs may add high bits to an inode number.
  if (!place || ::fstat(place->get(), &status) != 0 || static_cast<uint32_t>(status.st_ino ^ inode) != 0)
    return std::nullopt;
  Result<Fd> file = open_regular_file(proc_path(*place));
  if (!file) return std::nullopt;
  return file.take();
}

std::string link_to_file(const std::string& folder, const CodeMapping& mapping) {
  return fmt::format("{}/map_files/{:x}-{:x}", folder, mapping.start, mapping.end);
}

Result<std::vector<CodeMapping>> read_mappings(pid_t pid, bool only_code) {
  TRY(join_process(pid));
  const std::string folder = live_folder(pid);
  const Result<std::string> maps = read_file(folder + "/maps");
  if (!maps)
    return error("{}; another user's process, or one that is not dumpable, needs root or CAP_SYS_PTRACE",
                 maps.error().message);
  std::vector<CodeMapping> mappings = parse_mappings(*maps, only_code);
  const std::string root = target_of_link(folder + "/root");
  for (CodeMapping& mapping : mappings) make_relative_to_root(mapping.path, root);
  return mappings;
}

}  // namespace

std::string_view without_deletion_mark(std::string_view path) {
  constexpr std::string_view kMark = " (deleted)";
  if (path.ends_with(kMark)) path.remove_suffix(kMark.size());
  return path;
}

// Every thread has a folder at the top of /proc, though only each process's first thread is listed. Unlike
// the thread's folder under task/, that one has map_files.
std::string live_folder(const std::string& process_folder) {
  if (shows_memory(process_folder)) return process_folder;
  // The kernel lists the oldest threads first, and those are the least likely to end.
  std::error_code failure;
  for (std::filesystem::directory_iterator task{process_folder + "/task", failure};
       task != std::filesystem::directory_iterator{}; task.increment(failure)) {
    std::string folder = "/proc/" + task->path().filename().string();
    if (shows_memory(folder)) return folder;
  }
  return process_folder;
}

std::string live_folder(pid_t pid) { return live_folder(proc_folder(pid)); }

bool is_thread_alive(pid_t pid, pid_t thread) {
  return shows_memory(fmt::format("{}/task/{}", proc_folder(pid), task_of(pid, thread).in_proc));
}

pid_t live_thread(pid_t pid) {
  if (is_thread_alive(pid, pid)) return pid;
  const std::optional<Thread> oldest = thread_in(live_folder(pid));
  return oldest ? oldest->id : pid;
}

bool share_memory(pid_t one, pid_t other) {
  return ::syscall(SYS_kcmp, live_thread(one), live_thread(other), KCMP_VM, 0, 0) == 0;
}

bool was_loaded_from(const CodeMapping& mapping, std::string_view path, std::string_view resolved) {
  if (mapping.path == resolved) return true;
  const std::string_view folder = resolved.substr(0, resolved.size() - base_name(resolved).size());
  const std::string start = fmt::format("{}{}.", folder, base_name(path));
  return mapping.path.size() > start.size() && mapping.path.starts_with(start) &&
         mapping.path.find_first_not_of("0123456789.", start.size()) == std::string::npos;
}

std::vector<CodeMapping> parse_code_mappings(std::string_view maps) { return parse_mappings(maps, true); }

Result<std::vector<CodeMapping>> code_mappings(pid_t pid) { return read_mappings(pid, true); }

Result<std::vector<CodeMapping>> all_mappings(pid_t pid) { return read_mappings(pid, false); }

Result<std::vector<CodeMapping>> loaded_objects(pid_t pid) {
  std::vector<CodeMapping> objects;
  for (CodeMapping& mapping : TRY(code_mappings(pid))) {
    const auto is_same = [&](const CodeMapping& other) { return mapping.has_same_file(other); };
    if (mapping.inode != 0 && mapping.path != "/memfd:sonde-thunks" && std::ranges::none_of(objects, is_same))
      objects.push_back(std::move(mapping));
  }
  const std::string folder = live_folder(pid);
  struct stat status {};
  if (::stat((folder + "/exe").c_str(), &status) != 0) return objects;
  const std::string shown = target_of_link(folder + "/exe");
  CodeMapping program{.device = status.st_dev, .inode = status.st_ino};
  program.path = without_deletion_mark(shown);
  program.is_deleted = program.path != shown;
  make_relative_to_root(program.path, target_of_link(folder + "/root"));
  // A program that has copied its code to huge pages no longer maps its file as code.
  const auto mapped = std::ranges::find_if(objects, [&](const CodeMapping& object) {
    return object.path == program.path && object.is_deleted == program.is_deleted;
  });
  if (mapped != objects.end()) {
    std::rotate(objects.begin(), mapped, mapped + 1);
  } else {
    objects.insert(objects.begin(), std::move(program));
  }
  return objects;
}

Result<Fd> open_mapped_file(pid_t pid, const CodeMapping& mapping) {
  return open_mapped_file(proc_folder(pid), mapping);
}

Result<Fd> open_mapped_file(const std::string& process_folder, const CodeMapping& mapping) {
  if (mapping.inode == 0) return error("{} is not a file", mapping.path);
  const std::string folder = live_folder(process_folder);
  for (const std::string& path :
       {link_to_file(folder, mapping), folder + "/root" + mapping.path, folder + "/exe", mapping.path}) {
    if (std::optional<Fd> file = open_if_inode(path, mapping.inode)) return *std::move(file);
  }
  // The range may have been split or joined to another since it was seen.
  for (const CodeMapping& now : parse_code_mappings(read_setting(folder + "/maps").value_or(""))) {
    if (now.inode != mapping.inode) continue;
    if (std::optional<Fd> file = open_if_inode(link_to_file(folder, now), now.inode)) return *std::move(file);
    if (now.is_deleted)
      return error("{} has been replaced or deleted since it was loaded, and only root can open the old file",
                   mapping.path);
  }
  return error("cannot open the file that was loaded from {}", mapping.path);
}

}  // namespace sonde
