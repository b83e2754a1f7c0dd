#include "base/fd.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <filesystem>

#include "base/progress.h"
#include "base/text.h"

namespace sonde {
namespace {

std::atomic<bool> lacked_a_descriptor = false;

}  // namespace

void note_if_out_of_descriptors(int code) {
  if (code == EMFILE || code == ENFILE) lacked_a_descriptor = true;
}

bool ran_out_of_descriptors() { return lacked_a_descriptor; }

void Fd::reset() {
  if (number_ >= 0) ::close(std::exchange(number_, -1));
}

Result<Fd> open_file(const std::string& path, int flags, unsigned mode) {
  Fd fd{::open(path.c_str(), flags | O_CLOEXEC | O_NOCTTY, mode)};
  if (!fd) return os_error(errno, "cannot open {}", path);
  return fd;
}

Result<Fd> open_regular_file(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) return os_error(errno, "cannot open {}", path);
  if (!S_ISREG(status.st_mode)) return error("{} is not a regular file", path);
  return open_file(path, O_RDONLY | O_NONBLOCK);
}

bool may_access(const std::string& path, int how) {
  return ::faccessat(AT_FDCWD, path.c_str(), how, AT_EACCESS) == 0;
}

std::string proc_path(const Fd& fd) { return fmt::format("/proc/self/fd/{}", fd.get()); }

std::string path_of(const Fd& fd) {
  std::array<char, PATH_MAX> path{};
  const ssize_t length = ::readlink(proc_path(fd).c_str(), path.data(), path.size());
  return length < 0 ? std::string{} : std::string{path.data(), static_cast<size_t>(length)};
}

Result<void> write_all(int fd, std::string_view bytes, std::string_view what) {
  Progress::give_way(fd);
  while (!bytes.empty()) {
    const ssize_t written = ::write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) return os_error(errno, "cannot write {}", what);
    bytes.remove_prefix(static_cast<size_t>(written));
  }
  return {};
}

Result<std::string> read_all(int fd, size_t limit, std::string_view what) {
  std::string bytes;
  std::array<char, 65536> block;
  for (;;) {
    const ssize_t got = ::read(fd, block.data(), block.size());
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) return os_error(errno, "cannot read {}", what);
    if (got == 0) return bytes;
    bytes.append(block.data(), static_cast<size_t>(got));
    if (bytes.size() > limit) return error("{} is larger than the limit of {} MiB", what, limit >> 20);
  }
}

Result<std::string> read_file(const std::string& path, size_t limit) {
  const Fd fd = TRY(open_file(path));
  return read_all(fd.get(), limit, path);
}

Result<Fd> sealed_memory_file(const char* name, std::string_view bytes) {
  Fd fd{::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  if (!fd) return os_error(errno, "cannot create the memory file {}", name);
  TRY(write_all(fd.get(), bytes, name));
  if (::fcntl(fd.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) != 0) {
    return os_error(errno, "cannot seal the memory file {}", name);
  }
  return fd;
}

Result<Fd> shared_memory_file(const char* name, size_t size, FurtherSeals further) {
  Fd fd{::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  const int seals = F_SEAL_GROW | F_SEAL_SHRINK | (further == FurtherSeals::refused ? F_SEAL_SEAL : 0);
  if (!fd || ::ftruncate(fd.get(), static_cast<off_t>(size)) != 0 ||
      ::fcntl(fd.get(), F_ADD_SEALS, seals) != 0)
    return os_error(errno, "cannot create {} KiB of shared memory{}", size >> 10,
                    errno == EFBIG ? " under this `ulimit -f`" : "");
  return fd;
}

std::optional<std::string> read_setting(const std::string& path) {
  const Result<std::string> text = read_file(path);
  return text ? std::optional{std::string{trimmed(*text)}} : std::nullopt;
}

std::vector<std::string> names_in_folder(const std::string& path) {
  std::vector<std::string> names;
  std::error_code failure;
  for (std::filesystem::directory_iterator entry{path, failure};
       entry != std::filesystem::directory_iterator{}; entry.increment(failure))
    names.push_back(entry->path().filename());
  note_if_out_of_descriptors(failure.value());
  std::ranges::sort(names);
  return names;
}

}  // namespace sonde
