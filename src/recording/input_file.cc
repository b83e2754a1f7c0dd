#include "recording/input_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/files/gzip.h"
#include "base/mapping.h"
#include "base/text.h"
#include "recording/input_formats.h"

namespace sonde {
namespace {

constexpr uint64_t kLargestStream = uint64_t{16} << 30;
constexpr size_t kStartSize = 512;  // This many of a file's first bytes are used to recognise it.

// Describes the kinds of file that users often offer by mistake. It yields nothing for any other.
std::string_view foreign_kind(std::string_view bytes) {
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  if (bytes.empty()) return "it is empty";
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff"))
    return "it is text in UTF-16 (iconv -f UTF-16 converts it)";
  if (bytes.starts_with("\xfd"
                        "7zXZ"))
    return "it is compressed with xz";
  if (bytes.find("TRACE:\nx\x9c") != std::string_view::npos) return "it is compressed by atrace -z";
  if (bytes.starts_with("PAR1")) return "it is Parquet, which is for DuckDB, Polars or Spark";
  if (bytes.starts_with("\x7f"
                        "ELF"))
    return "it is a program";
  return "";
}

bool is_text(std::string_view start) {
  return std::ranges::all_of(start,
                             [](char c) { return (c & 0xe0) != 0 || c == '\n' || c == '\r' || c == '\t'; });
}

Result<Fd> temporary_file() {
  std::error_code ignored;
  return open_file(std::filesystem::temp_directory_path(ignored), O_TMPFILE | O_RDWR, 0600);
}

// A pipe is copied to a file without a name, so that it can be mapped.
Result<Fd> open_input(const std::string& path) {
  Fd file = path == "-" ? Fd{::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)} : TRY(open_file(path));
  if (struct stat status{}; ::fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode)) return file;
  Fd copy = TRY(temporary_file());
  std::string block(size_t{1} << 20, '\0');
  uint64_t limit = kLargestTotals;
  for (uint64_t total = 0;;) {
    const ssize_t got = ::read(file.get(), block.data(), block.size());
    if (got < 0) return os_error(errno, "cannot read {}", path);
    if (got == 0) return copy;
    const std::string_view bytes{block.data(), static_cast<size_t>(got)};
    if (total == 0 && (format_by_magic(bytes) != nullptr || format_by_layout(bytes) != nullptr))
      limit = kLargestStream;
    total += bytes.size();
    if (total > limit)
      return error("cannot read {}: it is larger than the limit of {} GiB", path, limit >> 30);
    TRY(write_all(copy.get(), bytes, "a temporary copy of the input"));
  }
}

uint64_t size_of(const Fd& file) { return static_cast<uint64_t>(::lseek(file.get(), 0, SEEK_END)); }

std::string read_start(const Fd& file) {
  std::string start(kStartSize, '\0');
  start.resize(static_cast<size_t>(std::max<ssize_t>(::pread(file.get(), start.data(), start.size(), 0), 0)));
  return start;
}

// Replaces a gzipped file by its expansion, unless that may be pprof.
Result<void> expand(InputFile& input, const std::function<void(std::string_view)>& warn) {
  const Mapping mapping = TRY(Mapping::create(input.file, size_of(input.file), "it"));
  const std::string_view bytes = as_text(mapping.bytes());
  const size_t limit = std::clamp<size_t>(256 * bytes.size(), 64 << 20, kLargestStream);
  std::string start;
  const Result<void> begun = gunzip(bytes, limit, [&](std::string_view block) {
    start += block.substr(0, kStartSize - start.size());
    return start.size() < kStartSize;
  });
  if (!begun && start.empty()) return begun.error();
  // A pprof file has a control character among its first bytes. Text may have one anywhere else.
  const bool is_known = is_text(std::string_view{start}.substr(0, 32)) || !foreign_kind(start).empty() ||
                        format_by_magic(start) != nullptr;
  if (!is_known) return {};

  Fd copy = TRY(temporary_file());
  Result<void> written;
  const Result<void> expanded = gunzip(bytes, limit, [&](std::string_view block) {
    written = write_all(copy.get(), block, "a temporary copy of the input");
    return static_cast<bool>(written);
  });
  if (!written) return written;
  if (!expanded && expanded.error().os_code != ENODATA) return expanded.error();
  if (!expanded)
    warn(fmt::format("Warning: {}: {}; this is what it has", input.path, expanded.error().message));
  input.compressed = std::exchange(input.file, std::move(copy));
  return {};
}

}  // namespace

Result<InputFile> InputFile::open(const std::string& path,
                                  const std::function<void(std::string_view)>& warn) {
  Fd file = TRY(open_input(path));
  InputFile given{path, std::move(file)};
  if (is_gzip(read_start(given.file))) {
    if (const Result<void> expanded = expand(given, warn); !expanded)
      return given.unreadable(expanded.error().message);
  }
  InputFile input = TRY(recognise(path, std::move(given.file)));
  input.compressed = std::move(given.compressed);
  return input;
}

Result<InputFile> InputFile::recognise(const std::string& path, Fd file) {
  InputFile input{path, std::move(file)};
  input.size = size_of(input.file);
  const std::string start = read_start(input.file);
  input.format = format_by_magic(start);
  if (input.format != nullptr) return input;
  if (const std::string_view kind = foreign_kind(start); !kind.empty()) return unknown_format(input, kind);
  if (is_gzip(start)) {
    input.encoding = Encoding::gzip;
    return input;
  }
  if (is_text(start)) input.encoding = Encoding::text;
  const Mapping mapping = TRY(Mapping::create(input.file, input.size, path));
  input.format = format_by_layout(as_text(mapping.bytes()));
  return input;
}

std::string InputFile::name() const { return std::string{path != "-" ? base_name(path) : ""}; }

Error InputFile::unreadable(std::string_view why) const {
  return error("cannot read {}: {}", printable(path), why);
}

bool InputFile::is_at(const std::string& other_path) const {
  struct stat one {};
  struct stat other {};
  return ::fstat((compressed ? compressed : file).get(), &one) == 0 &&
         ::stat(other_path.c_str(), &other) == 0 && one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

Result<std::string> default_recording() {
  namespace fs = std::filesystem;
  std::error_code missing;
  const fs::file_time_type perf = fs::last_write_time("perf.data", missing);
  const fs::file_time_type trace = fs::last_write_time("trace.dat", missing);
  if (std::max(perf, trace) == fs::file_time_type::min())
    return error(
        "there is no perf.data or trace.dat here; name a file, or make one with `sonde record` or `sonde "
        "ftrace`");
  return std::string{perf >= trace ? "perf.data" : "trace.dat"};
}

}  // namespace sonde
