#include "base/files/cache_folder.h"

#include <sys/stat.h>
#include <unistd.h>
#define ZLIB_CONST  // As in gzip.cc, which may be compiled with this file.
#include <zlib.h>

#include <algorithm>
#include <tuple>

namespace sonde {
namespace {

constexpr unsigned kPrivateFolder = 0700;
constexpr unsigned kPrivateFile = 0600;

// A cache file holds this header, then its key, and then its contents.
struct EntryHeader {
  uint64_t key_size;
  uint64_t checksum;  // It covers the contents.
};

uint64_t checksum_of(std::string_view bytes, uint64_t so_far = 0) {
  return bytes.empty() ? so_far : crc32_z(so_far, as_bytes(bytes).data(), bytes.size());
}

std::string entry_name(std::string_view key) {
  return fmt::format("{:016x}", std::hash<std::string_view>{}(key));
}

std::optional<struct stat> status_if_ours(const Fd& file) {
  struct stat status {};
  return ::fstat(file.get(), &status) == 0 && status.st_uid == ::geteuid() ? std::optional{status}
                                                                           : std::nullopt;
}

// Under sudo, HOME may be another user's, where root must neither leave files nor trust them.
Fd own_folder_in(const Fd& parent, const char* name) {
  if (status_if_ours(parent)) ::mkdirat(parent.get(), name, kPrivateFolder);
  Fd folder{::openat(parent.get(), name, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
  return status_if_ours(folder) ? std::move(folder) : Fd{};
}

Fd users_cache() {
  const char* given = ::secure_getenv("XDG_CACHE_HOME");
  const char* home = ::secure_getenv("HOME");
  std::string path;
  if (home != nullptr) path = fmt::format("{}/.cache", home);
  if (given != nullptr && *given == '/') path = given;
  if (!path.starts_with('/')) return {};
  const std::string parent = path.substr(0, path.rfind('/') + 1);
  return own_folder_in(Fd{::open(parent.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)}, path.c_str());
}

}  // namespace

std::optional<CacheFolder> CacheFolder::open(const char* name, uint64_t most_bytes) {
  Fd folder = own_folder_in(own_folder_in(users_cache(), "sonde"), name);
  const std::optional<struct stat> status = status_if_ours(folder);
  if (!status || (status->st_mode & (S_IWGRP | S_IWOTH)) != 0) return std::nullopt;
  return CacheFolder{std::move(folder), most_bytes};
}

std::optional<CacheFolder::Entry> CacheFolder::find(std::string_view key) const {
  const Fd file{
      ::openat(folder_.get(), entry_name(key).c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)};
  const std::optional<struct stat> status = status_if_ours(file);
  if (!status || status->st_mode != (S_IFREG | kPrivateFile)) return std::nullopt;
  Result<Mapping> mapping = Mapping::create(file, status->st_size, "a cached file");
  if (!mapping) return std::nullopt;
  Cursor in{mapping->bytes(), "a cached file"};
  const auto header = in.read<EntryHeader>();
  const bool has_key = as_text(in.bytes(header.key_size)) == key;
  const Bytes contents = in.bytes(in.remaining());
  if (!has_key || checksum_of(as_text(contents)) != header.checksum) return std::nullopt;
  ::futimens(file.get(), nullptr);
  return Entry{mapping.take(), contents};
}

void CacheFolder::make_room(uint64_t bytes) const {
  std::vector<std::tuple<int64_t, int64_t, std::string, uint64_t>> by_use;
  for (const std::string& name : names_in_folder(proc_path(folder_))) {
    struct stat status {};
    if (::fstatat(folder_.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0)
      by_use.emplace_back(status.st_mtim.tv_sec, status.st_mtim.tv_nsec, name, status.st_size);
  }
  std::ranges::sort(by_use, std::greater{});
  for (const auto& [seconds, nanoseconds, name, size] : by_use) {
    bytes += size;
    if (bytes > most_bytes_) ::unlinkat(folder_.get(), name.c_str(), 0);
  }
}

// The file has no name until it is whole, so a run that is killed leaves nothing.
void CacheFolder::store(std::string_view key, std::initializer_list<std::string_view> parts) const {
  EntryHeader header{key.size(), 0};
  uint64_t size = sizeof header + key.size();
  for (const std::string_view part : parts) {
    header.checksum = checksum_of(part, header.checksum);
    size += part.size();
  }
  if (size > most_bytes_) return;
  make_room(size);
  const Fd file{::openat(folder_.get(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, kPrivateFile)};
  const auto write = [&](std::string_view bytes) {
    return static_cast<bool>(write_all(file.get(), bytes, ""));
  };
  if (!file || !write({reinterpret_cast<const char*>(&header), sizeof header}) || !write(key) ||
      !std::ranges::all_of(parts, write))
    return;
  const std::string name = entry_name(key);
  ::unlinkat(folder_.get(), name.c_str(), 0);
  ::linkat(AT_FDCWD, proc_path(file).c_str(), folder_.get(), name.c_str(), AT_SYMLINK_FOLLOW);
}

}  // namespace sonde
