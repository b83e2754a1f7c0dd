#include "target/code/file_view.h"

#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "base/cursor.h"
#include "base/text.h"
#include "port/machine.h"
#include "target/process.h"

namespace sonde {
namespace {

// Returns the paths in glibc's /etc/ld.so.cache of the libraries for this architecture.
std::vector<std::string> cached_libraries(std::string_view cache) {
  constexpr std::string_view kMagic = "glibc-ld.so.cache1.1";
  struct Entry {
    uint32_t flags, name, path, unused;
    uint64_t capabilities;
  };
  // An older table may come first.
  cache.remove_prefix(std::min(cache.find(kMagic), cache.size()));
  Cursor in{as_bytes(cache), "ld.so.cache"};
  in.bytes(kMagic.size());
  const auto count = in.read<uint32_t>();
  in.bytes(24);
  std::vector<std::string> paths;
  for (uint32_t i = 0; i < count && in.ok(); ++i) {
    const auto entry = in.read<Entry>();
    if (entry.flags == port::kLoaderCacheFlags && entry.path < cache.size())
      paths.emplace_back(Cursor{as_bytes(cache.substr(entry.path)), "a path"}.c_string());
  }
  return paths;
}

bool is_own_root(const Fd& root) {
  struct statx theirs {};
  struct statx ours {};
  return ::statx(root.get(), "", AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID, &theirs) == 0 &&
         ::statx(AT_FDCWD, "/", 0, STATX_INO | STATX_MNT_ID, &ours) == 0 &&
         theirs.stx_mnt_id == ours.stx_mnt_id && theirs.stx_ino == ours.stx_ino;
}

// Turns a path as sonde sees it into the path that a process with this root sees.
std::string within(const Fd& root, std::string path) {
  const std::string prefix = path_of(root);
  if (prefix.size() > 1 && (path + '/').starts_with(prefix + '/')) path.erase(0, prefix.size());
  return path;
}

}  // namespace

Result<FileView> FileView::of_process(pid_t pid) {
  FileView view;
  view.pid_ = pid;
  view.loaded_ = TRY(loaded_objects(pid));
  const std::string folder = live_folder(pid);
  Fd root = TRY(open_file(folder + "/root", O_PATH | O_DIRECTORY));
  if (is_own_root(root)) return view;
  view.root_ = folder + "/root";
  view.working_folder_ = within(root, path_of(TRY(open_file(folder + "/cwd", O_PATH | O_DIRECTORY))));
  view.root_folder_ = std::move(root);
  return view;
}

Result<ViewedFile> FileView::open(const std::string& path) const {
  if (!root_folder_) {
    Fd file = TRY(open_regular_file(path));
    std::string real = path_of(file);
    return ViewedFile{std::move(file), std::move(real)};
  }
  const std::string whole = path.starts_with('/') ? path : working_folder_ + "/" + path;
  open_how how{O_PATH | O_CLOEXEC, 0, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
  const Fd place{
      static_cast<int>(::syscall(SYS_openat2, root_folder_.get(), whole.c_str(), &how, sizeof how))};
  if (!place) return os_error(errno, "cannot open {} under {}", path, root_);
  Result<Fd> file = open_regular_file(proc_path(place));
  if (!file) return error("{} under {} is not a file that can be read", path, root_);
  return ViewedFile{file.take(), within(root_folder_, path_of(place))};
}

Result<ViewedFile> FileView::open_loaded(const CodeMapping& object) const {
  Fd file = TRY(open_mapped_file(pid_, object));
  return ViewedFile{std::move(file), object.path};
}

// Resolves the path of a file that may have been deleted.
std::string FileView::resolve_missing(const std::string& path) const {
  std::error_code ignored;
  if (!root_folder_)
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
  return (std::filesystem::path{working_folder_} / path).lexically_normal();
}

Result<ViewedFile> FileView::open_object(const std::string& path) const {
  Result<ViewedFile> present = open(path);
  const std::string resolved = present ? present->path : resolve_missing(path);
  const auto is_present_file = [&](const CodeMapping& one) {
    return !one.is_deleted && one.path == resolved;
  };
  if (present && std::ranges::any_of(loaded_, is_present_file)) return present;
  for (const CodeMapping& object : loaded_) {
    if (was_loaded_from(object, path, resolved)) return open_loaded(object);
  }
  if (present || !root_folder_) return present;
  Result<ViewedFile> ours = FileView{}.open(path);
  return ours ? std::move(ours) : std::move(present);
}

std::vector<std::string> FileView::libraries() const {
  constexpr size_t kLargestCache = 64 << 20;
  std::vector<std::string> paths;
  const auto add_folder = [&](std::string_view folder) {
    for (const std::string& name : names_in_folder(fmt::format("{}{}", root_, folder))) {
      if (name.find(".so") != std::string::npos) paths.push_back(fmt::format("{}/{}", folder, name));
    }
  };
  if (const char* extra = std::getenv("LD_LIBRARY_PATH"); extra != nullptr && !root_folder_) {
    for (const std::string_view folder : split(extra, ':')) add_folder(folder);
  }
  if (const Result<ViewedFile> cache = open("/etc/ld.so.cache")) {
    if (const Result<std::string> bytes = read_all(cache->file.get(), kLargestCache, cache->path)) {
      for (std::string& path : cached_libraries(*bytes)) paths.push_back(std::move(path));
    }
  }
  for (const char* folder : {"/lib", "/usr/lib", "/usr/local/lib"}) add_folder(folder);
  return paths;
}

}  // namespace sonde
