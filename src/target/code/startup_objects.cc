#include "target/code/startup_objects.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <deque>
#include <filesystem>
#include <set>

#include "base/text.h"
#include "symbols/elf/elf_file.h"
#include "target/code/file_view.h"

namespace sonde {
namespace {

using Folders = std::vector<std::string>;

// The file that the kernel runs for a program, which may begin with "#!".
std::string executable_behind(std::string program) {
  for (int depth = 0; depth < kMostInterpreters; ++depth) {
    const Result<Fd> file = open_regular_file(program);
    std::string interpreter = file ? script_interpreter(*file) : "";
    if (interpreter.empty()) break;
    program = std::move(interpreter);
  }
  return program;
}

// Expands an RPATH or RUNPATH. `path` is where the object was found, and gives $ORIGIN. The loader resolves
// links in that path only for the executable.
Folders folders_in_tag(const ElfFile& elf, int64_t tag, const std::string& path) {
  std::error_code ignored;
  const std::string origin = std::filesystem::absolute(path, ignored).parent_path();
  Folders folders;
  for (const std::string_view list : elf.dynamic_strings(tag)) {
    for (const std::string_view folder : split(list, ':'))
      folders.push_back(
          absl::StrReplaceAll(std::string{folder}, {{"$ORIGIN", origin}, {"${ORIGIN}", origin}}));
  }
  return folders;
}

std::vector<std::string> words_in_variable(const char* name, const char* separators) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return {};
  return absl::StrSplit(value, absl::ByAnyChar(separators));
}

bool is_for_this_machine(const std::string& path) {
  const Result<ElfFile> elf = ElfFile::open(path);
  return elf && elf->is_native();
}

std::optional<std::string> find_library(const std::string& name, const Folders& folders,
                                        const std::vector<std::string>& installed) {
  if (name.find('/') != std::string::npos) return name;
  for (const std::string& folder : folders) {
    // An empty entry means the current directory.
    std::string path = fmt::format("{}/{}", folder.empty() ? "." : folder, name);
    if (is_for_this_machine(path)) return path;
  }
  const auto found = std::ranges::find(installed, name, base_name);
  if (found == installed.end()) return std::nullopt;
  return *found;
}

std::string with_links_resolved(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::weakly_canonical(path, ignored);
}

}  // namespace

std::string script_interpreter(const Fd& file) {
  std::array<char, 256> head{};
  const ssize_t size = ::pread(file.get(), head.data(), head.size(), 0);
  std::string_view line{head.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))};
  if (!line.starts_with("#!")) return {};
  line.remove_prefix(std::min(line.find_first_not_of(" \t", 2), line.size()));
  return std::string{line.substr(0, line.find_first_of(" \t\n"))};
}

// The order is that of ld.so(8): the RPATHs of the object and of those that led to it, unless it has a
// RUNPATH; LD_LIBRARY_PATH; its RUNPATH; and then the cache and the usual folders.
std::vector<std::string> startup_objects(const std::string& program) {
  struct Pending {
    std::string path;
    Folders inherited;
  };
  const std::vector<std::string> installed = FileView{}.libraries();
  const Folders from_environment = words_in_variable("LD_LIBRARY_PATH", ":;");
  std::vector<std::string> paths;
  std::set<std::string> sought;
  for (std::deque<Pending> queue{{executable_behind(program)}}; !queue.empty(); queue.pop_front()) {
    const Pending& object = queue.front();
    const Result<ElfFile> elf = ElfFile::open(object.path);
    const bool is_executable = paths.empty();
    if (!elf || std::ranges::count(paths, object.path) > 0) continue;
    paths.push_back(object.path);

    const std::string found_at = is_executable ? with_links_resolved(object.path) : object.path;
    const Folders runpath = folders_in_tag(*elf, DT_RUNPATH, found_at);
    Folders rpath = runpath.empty() ? folders_in_tag(*elf, DT_RPATH, found_at) : Folders{};
    rpath.insert(rpath.end(), object.inherited.begin(), object.inherited.end());
    Folders folders = runpath.empty() ? rpath : Folders{};
    folders.insert(folders.end(), from_environment.begin(), from_environment.end());
    folders.insert(folders.end(), runpath.begin(), runpath.end());

    std::vector<std::string> needed;
    if (is_executable && !elf->interpreter().empty()) needed = words_in_variable("LD_PRELOAD", ": ");
    for (const std::string_view name : elf->dynamic_strings(DT_NEEDED)) needed.emplace_back(name);
    for (const std::string& name : needed) {
      if (name.empty() || !sought.insert(name).second) continue;
      if (std::optional<std::string> path = find_library(name, folders, installed))
        queue.push_back({*std::move(path), rpath});
    }
  }
  return paths;
}

std::vector<std::string> private_libraries(const std::string& program) {
  const std::string path = with_links_resolved(executable_behind(program));
  const Result<ElfFile> elf = ElfFile::open(path);
  if (!elf) return {};
  std::vector<std::string> libraries;
  for (const int64_t tag : {DT_RUNPATH, DT_RPATH}) {
    for (const std::string& folder : folders_in_tag(*elf, tag, path)) {
      for (const std::string& name : names_in_folder(folder)) {
        if (name.find(".so") != std::string::npos) libraries.push_back(fmt::format("{}/{}", folder, name));
      }
    }
  }
  return libraries;
}

}  // namespace sonde
