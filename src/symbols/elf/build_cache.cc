#include "symbols/elf/build_cache.h"

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <filesystem>

#include "base/files/output_file.h"
#include "symbols/elf/debug_file.h"

namespace sonde {
namespace {

constexpr int kFingerprintBits = 48;
constexpr uint64_t kFingerprintMark = 0x50de;

bool is_own_folder(const char* path) {
  struct stat status {};
  return path != nullptr && ::stat(path, &status) == 0 && status.st_uid == ::geteuid();
}

// All of these folders are read, and the last is written to. Under sudo, HOME may be another user's, where
// root must leave no files.
const std::vector<std::string>& cache_folders() {
  static const std::vector<std::string> folders = [] {
    std::vector<std::string> found;
    const char* home = std::getenv("HOME");
    if (home != nullptr) found.push_back(fmt::format("{}/.debug", home));
    const passwd* user = is_own_folder(home) ? nullptr : ::getpwuid(::geteuid());
    if (user != nullptr) found.push_back(fmt::format("{}/.debug", user->pw_dir));
    return found;
  }();
  return folders;
}

Result<std::filesystem::path> own_cache() {
  const std::filesystem::path cache = cache_folders().empty() ? "" : cache_folders().back();
  if (!is_own_folder(cache.parent_path().c_str())) return error("this user owns no home folder");
  return cache;
}

std::string link_of_build(const std::string& build_id) {
  return fmt::format(".build-id/{}/{}", build_id.substr(0, 2), build_id.substr(2));
}

std::string name_of_fingerprint(uint64_t fingerprint) { return fmt::format(".sonde/{:x}", fingerprint); }

// The copy appears at its path only when the caller finishes the sink.
Result<std::unique_ptr<Sink>> begin_copy(const std::filesystem::path& path, std::string_view contents) {
  constexpr size_t kSlice = 1 << 20;
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  std::unique_ptr<Sink> copy = TRY(create_output_file(path, 0600));
  for (size_t at = 0; at < contents.size(); at += kSlice) copy->write(contents.substr(at, kSlice));
  return copy;
}

// A hard link takes no time, but does not outlast `cp` over the original. So only large files get one.
Result<void> keep_at(const std::filesystem::path& path, const ElfFile& file) {
  constexpr size_t kLargestCopy = 32 << 20;
  // A stripped file has the build ID of its original, so a larger file replaces a smaller.
  const Result<ElfFile> kept = ElfFile::open(path);
  if (kept && kept->build_id() == file.build_id() && kept->contents().size() >= file.contents().size() &&
      (!file.build_id().empty() || fingerprint_of(*kept) == fingerprint_of(file)))
    return {};
  if (file.contents().size() > kLargestCopy) {
    std::error_code ignored;
    std::filesystem::create_directories(path.parent_path(), ignored);
    std::filesystem::remove(path, ignored);
    if (::linkat(AT_FDCWD, proc_path(file.descriptor()).c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) ==
        0)
      return {};
  }
  const uint64_t before = fingerprint_of(file);
  const std::unique_ptr<Sink> copy = TRY(begin_copy(path, as_text(file.contents())));
  return fingerprint_of(file) == before ? copy->finish() : error("it was written over as it was copied");
}

// perf names a build's folder after the file's path, and finds it by a link that is named after the ID.
Result<std::filesystem::path> folder_of_build(const std::string& path, const std::string& build_id) {
  const std::filesystem::path cache = TRY(own_cache());
  const std::filesystem::path link = cache / link_of_build(build_id);
  std::error_code failure;
  if (std::filesystem::is_directory(link, failure)) return link;
  const std::filesystem::path folder =
      std::filesystem::path{"/" + path}.lexically_normal().relative_path() / build_id;
  if (!std::filesystem::create_directories(cache / folder, failure) && failure)
    return os_error(failure.value(), "cannot make a folder in {}", cache.native());
  std::filesystem::create_directories(link.parent_path(), failure);
  std::filesystem::remove(link, failure);
  std::filesystem::create_directory_symlink("../.." / folder, link, failure);
  return cache / folder;
}

}  // namespace

// Only the two ends are hashed: the start has the headers and Go's own ID, and the end has the symbols.
uint64_t fingerprint_of(const ElfFile& file) {
  const Bytes bytes = file.contents();
  const size_t part = std::min<size_t>(bytes.size(), 256 << 10);
  const uint64_t checksum = crc32_z(crc32_z(0, bytes.data(), part), bytes.last(part).data(), part);
  return as_fingerprint(bytes.size() << 32 | checksum);
}

uint64_t as_fingerprint(uint64_t any_number) {
  return kFingerprintMark << kFingerprintBits | any_number % (uint64_t{1} << kFingerprintBits);
}

bool is_fingerprint(uint64_t generation) { return generation >> kFingerprintBits == kFingerprintMark; }

std::vector<std::string> cached_build_paths(const std::string& build_id, std::string_view part) {
  if (build_id.size() <= 2) return {};
  std::vector<std::string> paths = cache_folders();
  for (std::string& path : paths) path += fmt::format("/{}/{}", link_of_build(build_id), part);
  return paths;
}

std::vector<std::string> cached_fingerprint_paths(uint64_t fingerprint) {
  std::vector<std::string> paths = cache_folders();
  for (std::string& path : paths) path += "/" + name_of_fingerprint(fingerprint);
  return paths;
}

Result<void> cache_build(const ElfFile& file, const std::string& root) {
  const std::string build_id = recorded_build_id(file);
  if (build_id.empty()) return keep_at(TRY(own_cache()) / name_of_fingerprint(fingerprint_of(file)), file);
  const std::filesystem::path folder = TRY(folder_of_build(file.path(), build_id));
  TRY(keep_at(folder / (file.path() == "[vdso]" ? "vdso" : "elf"), file));
  const std::optional<ElfFile> debug =
      file.section(".debug_info") == nullptr ? find_local_debug_file(file, root) : std::nullopt;
  return debug ? keep_at(folder / "debug", *debug) : Result<void>{};
}

Result<void> cache_jit_map(uint64_t fingerprint, std::string_view text) {
  const std::filesystem::path cache = TRY(own_cache());
  return TRY(begin_copy(cache / name_of_fingerprint(fingerprint), text))->finish();
}

std::string recorded_build_id(const ElfFile& file) {
  constexpr size_t kMostDigits = 40;
  const std::string build_id = file.build_id().substr(0, kMostDigits);
  return build_id.size() > 2 ? build_id : "";
}

}  // namespace sonde
