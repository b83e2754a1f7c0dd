#include "base/files/destination_path.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <filesystem>

namespace sonde {
namespace {

namespace fs = std::filesystem;

struct stat status_of(const Fd& file) {
  struct stat status {};
  ::fstat(file.get(), &status);
  return status;
}

bool is_trusted(uid_t user) { return user == 0 || user == ::geteuid(); }

bool is_in_proc(const Fd& folder) {
  struct statfs system {};
  return ::fstatfs(folder.get(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

Fd locate(int folder, const fs::path& name, int flags) {
  return Fd{::openat(folder, name.c_str(), O_PATH | O_CLOEXEC | flags)};
}

// Takes a path a name at a time, so that each link is judged and followed through one descriptor.
class Walk {
 public:
  explicit Walk(const std::string& path) : path_(path) {}

  Result<DestinationPath> to_file(int from, const fs::path& path) {
    Fd folder = TRY(to_folder(from, path.parent_path()));
    const fs::path name = path.has_filename() ? path.filename() : ".";
    const bool is_descriptor = is_in_proc(folder);
    const std::optional<Link> link = is_descriptor ? std::nullopt : link_at(folder, name);
    if (!link) return DestinationPath{path_, std::move(folder), name, is_descriptor};
    if (!is_trusted(link->owner))
      return error("{} is another user's symbolic link; name the file that it leads to", path.string());
    TRY(count_link());
    return to_file(folder.get(), link->target);
  }

 private:
  struct Link {
    uid_t owner;
    fs::path target;
  };

  static std::optional<Link> link_at(const Fd& folder, const fs::path& name) {
    const Fd link = locate(folder.get(), name, O_NOFOLLOW);
    std::array<char, PATH_MAX> target{};
    if (!link || ::readlinkat(link.get(), "", target.data(), target.size() - 1) < 0) return std::nullopt;
    return Link{status_of(link).st_uid, target.data()};
  }

  Result<void> count_link() {
    constexpr int kMostLinks = 40;
    return ++links_ > kMostLinks ? failure(ELOOP) : Result<void>{};
  }

  Result<Fd> to_folder(int from, const fs::path& path) {
    Fd folder = locate(from, path.is_absolute() ? "/" : ".", O_DIRECTORY);
    if (!folder) return failure(errno);
    for (const fs::path& name : path.relative_path()) {
      if (!name.empty()) folder = TRY(enter(folder, name));
    }
    return folder;
  }

  Result<Fd> enter(const Fd& folder, const fs::path& name) {
    // The links in /proc are the kernel's, and only it can follow them.
    Fd next = locate(folder.get(), name, O_DIRECTORY | (is_in_proc(folder) ? 0 : O_NOFOLLOW));
    if (next) return next;
    const int code = errno;
    const std::optional<Link> link = link_at(folder, name);
    if (!link) return failure(code);
    TRY(count_link());
    next = TRY(to_folder(folder.get(), link->target));
    if (::geteuid() == 0 && link->owner != 0 && link->owner != status_of(next).st_uid)
      return error("in {}, {} is another user's symbolic link; name the folder that it leads to", path_,
                   name.string());
    return next;
  }

  Error failure(int code) const { return os_error(code, "cannot create {}", path_); }

  const std::string& path_;
  int links_ = 0;
};

}  // namespace

Result<DestinationPath> DestinationPath::find(const std::string& path) {
  if (path.empty()) return error("the output file's name is empty");
  return Walk{path}.to_file(AT_FDCWD, path);
}

// These are the rules of fs.protected_regular, protected_fifos and protected_hardlinks, which may be off.
Result<Fd> DestinationPath::open(int flags, unsigned mode) const {
  const struct stat around = status_of(folder);
  const bool is_shared = (around.st_mode & (S_IWGRP | S_IWOTH)) != 0;
  const auto check = [&](const Fd& file) -> Result<void> {
    if (is_descriptor) return {};
    const struct stat found = status_of(file);
    if (is_shared && (around.st_mode & S_ISVTX) != 0 && !is_trusted(found.st_uid) &&
        found.st_uid != around.st_uid)
      return error("{} is another user's file in a shared folder; choose another name", path);
    if (::geteuid() == 0 && (is_shared || around.st_uid != 0) && S_ISREG(found.st_mode) && found.st_nlink > 1)
      return error("{} is a hard link in a folder that another user can write; choose another name", path);
    return {};
  };
  // Opening a pipe waits for its reader, so what is there is judged before as well as after.
  const int links = is_descriptor ? 0 : O_NOFOLLOW;
  if (const Fd present = locate(folder.get(), name, links)) TRY(check(present));
  Fd file{::openat(folder.get(), name.c_str(), (flags & ~O_TRUNC) | links | O_CLOEXEC | O_NOCTTY, mode)};
  if (!file) return os_error(errno, "cannot open {}", path);
  TRY(check(file));
  if ((flags & O_TRUNC) != 0 && S_ISREG(status_of(file).st_mode) && ::ftruncate(file.get(), 0) != 0)
    return os_error(errno, "cannot empty {}", path);
  return file;
}

}  // namespace sonde
