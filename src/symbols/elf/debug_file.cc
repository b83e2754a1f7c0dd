#include "symbols/elf/debug_file.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <elfutils/libdwelf.h>
#include <zlib.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <mutex>

#include "base/parallel.h"
#include "base/text.h"
#include "symbols/elf/build_cache.h"

namespace sonde {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDebugDirectory = "/usr/lib/debug";

// libdebuginfod is loaded on demand, since it brings in some thirty libraries that would slow every start.
std::optional<ElfFile> ask_debuginfod(const std::string& build_id) {
  const char* servers = std::getenv("DEBUGINFOD_URLS");
  if (servers == nullptr || *servers == '\0') return std::nullopt;
  static void* const library = ::dlopen("libdebuginfod.so.1", RTLD_NOW);
  if (library == nullptr) return std::nullopt;
  static const auto begin =
      reinterpret_cast<decltype(&debuginfod_begin)>(::dlsym(library, "debuginfod_begin"));
  static const auto find =
      reinterpret_cast<decltype(&debuginfod_find_debuginfo)>(::dlsym(library, "debuginfod_find_debuginfo"));
  static const auto end = reinterpret_cast<decltype(&debuginfod_end)>(::dlsym(library, "debuginfod_end"));
  // A client may be used by only one thread, and several threads may be looking for files.
  const std::unique_ptr<debuginfod_client, decltype(&debuginfod_end)> client{begin(), end};
  if (client == nullptr) return std::nullopt;
  Fd file{find(client.get(), as_bytes(build_id).data(), 0, nullptr)};
  const std::string path = path_of(file);
  Result<ElfFile> found = ElfFile::open(std::move(file), path);
  return found && found->build_id() == build_id ? std::optional{found.take()} : std::nullopt;
}

std::string debug_path_of_build(const std::string& build_id) {
  return fmt::format("{}/.build-id/{}/{}.debug", kDebugDirectory, build_id.substr(0, 2), build_id.substr(2));
}

// Returns the Debian package of each path. A package may list "/usr/lib/x" as "/lib/x".
std::vector<std::string> owning_packages(const std::vector<std::string>& paths) {
  std::vector<std::string> packages(paths.size());
  std::vector<std::string> lists;
  if (std::ranges::none_of(paths, could_be_packaged)) return packages;
  for (const std::string& name : names_in_folder("/var/lib/dpkg/info")) {
    if (name.ends_with(".list")) lists.push_back("/var/lib/dpkg/info/" + name);
  }
  std::mutex lock;
  parallel_for(lists.size(), [&](size_t list) {
    const Result<std::string> files = read_file(lists[list]);
    for (size_t i = 0; files && i < paths.size(); ++i) {
      const std::string line = paths[i].substr(paths[i].starts_with("/usr/") ? 4 : 0) + "\n";
      const auto lists_line = [&](const std::string& text) {
        return ::memmem(files->data(), files->size(), text.data(), text.size()) != nullptr;
      };
      if (!lists_line(line) || (!lists_line("\n" + line) && !lists_line("\n/usr" + line))) continue;
      const std::string name = fs::path{lists[list]}.stem();
      const std::scoped_lock locked{lock};
      packages[i] = name.substr(0, name.find(':'));
    }
  });
  return packages;
}

// A few Debian packages keep their symbols under another name than PACKAGE-dbgsym.
std::string debug_package(const std::string& package) {
  if (package == "libc6") return "libc6-dbg";
  const size_t python = package.find("python3.");
  if (python != std::string::npos) return package.substr(python, package.find('-', python) - python) + "-dbg";
  return package + "-dbgsym";
}

}  // namespace

bool could_be_packaged(std::string_view path) {
  return (path.starts_with("/usr/") && !path.starts_with("/usr/local/")) || path.starts_with("/lib") ||
         path.starts_with("/bin/") || path.starts_with("/sbin/") || path.starts_with("/opt/");
}

std::optional<ElfFile> find_local_debug_file(const ElfFile& object, const std::string& root) {
  const std::string build_id = object.build_id();
  GElf_Word checksum = 0;
  const char* link = dwelf_elf_gnu_debuglink(object.handle(), &checksum);
  std::vector<std::string> places;
  if (build_id.size() > 2) places.push_back(debug_path_of_build(build_id));
  if (link != nullptr) {
    const std::string directory = fs::path{object.path()}.parent_path();
    for (const std::string& folder :
         {directory, directory + "/.debug", fmt::format("{}{}", kDebugDirectory, directory)}) {
      places.push_back(fmt::format("{}/{}", folder.empty() ? "." : folder, base_name(link)));
    }
  }
  for (const std::string& place : places) {
    for (const std::string& path : {root + place, place}) {
      Result<ElfFile> found = ElfFile::open(path);
      if (!found || found->id() == object.id()) continue;
      const Bytes bytes = found->contents();
      if (build_id.empty() ? crc32_z(0, bytes.data(), bytes.size()) == checksum
                           : found->build_id() == build_id) {
        return found.take();
      }
    }
  }
  for (const std::string& path : cached_build_paths(recorded_build_id(object), "debug")) {
    if (Result<ElfFile> found = ElfFile::open(path); found && found->build_id() == build_id)
      return found.take();
  }
  return std::nullopt;
}

std::optional<ElfFile> find_debug_file(const ElfFile& object, const std::string& root) {
  std::optional<ElfFile> found = find_local_debug_file(object, root);
  return found || object.build_id().empty() ? std::move(found) : ask_debuginfod(object.build_id());
}

std::optional<ElfFile> find_build(const std::string& build_id, std::vector<std::string> places) {
  if (build_id.size() <= 2) return std::nullopt;
  places.push_back(debug_path_of_build(build_id));
  for (const std::string& place : places) {
    Result<ElfFile> found = ElfFile::open(place);
    if (found && found->build_id() == build_id && found->section(".debug_info") != nullptr)
      return found.take();
  }
  return ask_debuginfod(build_id);
}

std::vector<std::string> debug_symbols_advice(const std::vector<std::string>& paths) {
  std::vector<std::string> advice = owning_packages(paths);
  for (size_t i = 0; i < paths.size(); ++i) {
    const char* unknown =
        could_be_packaged(paths[i]) ? "install its debug package" : "build it without stripping";
    advice[i] =
        (advice[i].empty() ? unknown : "install " + debug_package(advice[i])) + ", or set DEBUGINFOD_URLS";
  }
  return advice;
}

std::string dwarf_advice(const std::string& path) {
  return could_be_packaged(path) ? debug_symbols_advice({path}).front()
                                 : "build it with -g, and do not strip it";
}

}  // namespace sonde
