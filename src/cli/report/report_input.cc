#include "cli/report/report_input.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/files/gzip.h"
#include "base/mapping.h"
#include "base/text.h"
#include "cli/commands.h"
#include "format/folded/reader.h"
#include "format/perf/layout.h"
#include "format/perftext/reader.h"
#include "format/pprof/pprof.h"
#include "format/tracedat/layout.h"

namespace sonde {
namespace {

constexpr size_t kLargestProfile = size_t{1} << 30;
constexpr uint64_t kLargestStream = uint64_t{16} << 30;
constexpr size_t kTellingBytes = 512;
constexpr std::string_view kWhatIsRead =
    "and report reads perf.data, trace.dat, the text of perf script and of ftrace, pprof files and folded "
    "stacks";

// Files that users may well offer, by how they start.
std::string_view other_kind(std::string_view bytes) {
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
  uint64_t limit = kLargestProfile;
  for (uint64_t total = 0;;) {
    const ssize_t got = ::read(file.get(), block.data(), block.size());
    if (got < 0) return os_error(errno, "cannot read {}", path);
    if (got == 0) return copy;
    if (total == 0 && (perf_data::is_perf_data(block) || block.starts_with(trace_dat::kMagic) ||
                       perf_text::is_perf_script({block.data(), static_cast<size_t>(got)})))
      limit = kLargestStream;
    if ((total += static_cast<uint64_t>(got)) > limit)
      return error("cannot read {}: it is larger than the limit of {} GiB", path, limit >> 30);
    TRY(write_all(copy.get(), {block.data(), static_cast<size_t>(got)}, "a temporary copy of the input"));
  }
}

// Replaces a gzipped file by its expansion, unless that may be pprof.
Result<void> expand(ReportInput& input) {
  const Mapping mapping = TRY(Mapping::create(input.file, input.size, "it"));
  const std::string_view bytes = as_text(mapping.bytes());
  const size_t limit = std::clamp<size_t>(256 * bytes.size(), 64 << 20, kLargestStream);
  std::string start;
  const Result<void> begun = gunzip(bytes, limit, [&](std::string_view block) {
    start += block.substr(0, kTellingBytes - start.size());
    return start.size() < kTellingBytes;
  });
  if (!begun && start.empty()) return begun.error();
  // A pprof file has a control character among its first bytes. Text may have one anywhere else.
  const bool is_known = is_text(std::string_view{start}.substr(0, 32)) || !other_kind(start).empty() ||
                        perf_data::is_perf_data(start) || start.starts_with(trace_dat::kMagic);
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
    tell_user(fmt::format("Warning: {}: {}; this is what it has", input.path, expanded.error().message));
  input.compressed = std::exchange(input.file, std::move(copy));
  return {};
}

std::string read_start(ReportInput& input) {
  input.size = static_cast<uint64_t>(::lseek(input.file.get(), 0, SEEK_END));
  std::string start(kTellingBytes, '\0');
  start.resize(
      static_cast<size_t>(std::max<ssize_t>(::pread(input.file.get(), start.data(), start.size(), 0), 0)));
  return start;
}

}  // namespace

Result<ReportInput> ReportInput::open(const std::string& path) {
  ReportInput input{path, TRY(open_input(path))};
  std::string start = read_start(input);
  if (is_gzip(start)) {
    if (const Result<void> expanded = expand(input); !expanded)
      return input.unreadable(expanded.error().message);
    start = read_start(input);
  }
  if (start.starts_with(trace_dat::kMagic)) {
    input.kind = Kind::trace_dat;
  } else if (perf_data::is_perf_data(start)) {
    input.kind = Kind::perf_data;
  } else if (const std::string_view kind = other_kind(start); !kind.empty()) {
    return input.unreadable(fmt::format("{}, {}", kind, kWhatIsRead));
  } else {
    input.kind = is_gzip(start) ? Kind::gzip : is_text(start) ? Kind::text : Kind::other;
  }
  if (input.may_be_trace_text() &&
      perf_text::is_perf_script(as_text(TRY(Mapping::create(input.file, input.size, path)).bytes())))
    input.kind = Kind::perf_text;
  return input;
}

std::string ReportInput::name() const { return std::string{path != "-" ? base_name(path) : ""}; }

Error ReportInput::unreadable(std::string_view why) const {
  return error("cannot read {}: {}", printable(path), why);
}

bool ReportInput::is_at(const std::string& other_path) const {
  struct stat one {};
  struct stat other {};
  return ::fstat((compressed ? compressed : file).get(), &one) == 0 &&
         ::stat(other_path.c_str(), &other) == 0 && one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

Result<std::variant<Stacks, Profile>> ReportInput::read_totals(const std::vector<std::string>& events) const {
  using Totals = std::variant<Stacks, Profile>;
  ::lseek(file.get(), 0, SEEK_SET);
  const std::string bytes = TRY(read_all(file.get(), kLargestProfile, path));
  if (may_be_trace_text() && bytes.find('\0') == std::string::npos) {
    Result<std::optional<Stacks>> folded = read_folded(bytes);
    if (!folded) return unreadable(folded.error().message);
    if (*folded && !events.empty())
      return error("--event needs a file with events, and folded stacks have none");
    if (std::optional<Stacks> stacks = folded.take()) return Totals{*std::move(stacks)};
  }
  if (kind == Kind::text && bytes.starts_with("{\n\"functions\""))
    return unreadable(
        "it is a profile in JSON, which is for other programs; save one as FILE.pb.gz to read it again");
  if (kind == Kind::text)
    return unreadable(fmt::format("it is text with no line of a trace and no stacks, {}", kWhatIsRead));
  Result<Totals> totals = read_pprof(bytes, events);
  if (!totals) return unreadable(totals.error().message);
  return totals;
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
