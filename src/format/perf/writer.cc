#include "format/perf/writer.h"

#include <absl/strings/escaping.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>
#include <zstd.h>

#include <algorithm>

#include "base/files/output_file.h"
#include "base/packing.h"
#include "format/perf/layout.h"
#include "format/tracedat/layout.h"
#include "format/tracedat/tables.h"
#include "kernel/perf/perf_records.h"

namespace sonde::perf_data {
namespace {

constexpr uint64_t kSizeOfRecordsAt = 48;
constexpr uint64_t kFeatureBitsAt = 72;
constexpr size_t kLargestBlock = 256 << 10;
constexpr size_t kLargestBody = 60'000;

void put_text(std::string& out, std::string_view text) {
  const auto size = static_cast<uint32_t>(text.size() / 64 * 64 + 64);
  put(out, size);
  out.append(text).append(size - text.size(), '\0');
}

void put_build(std::string& out, uint32_t type, const std::string& path, const std::string& build) {
  const bool is_kernel = path.starts_with("[kernel");
  std::string id = absl::HexStringToBytes(build).substr(0, 20);
  const auto size = static_cast<uint32_t>(id.size());
  id.resize(20);
  PerfRecordWriter record{
      out, type,
      static_cast<uint16_t>(kBuildIdHasSize | (is_kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER))};
  record.put(int32_t{-1});
  record.put_bytes(as_bytes(id));
  record.put(size);
  record.put_text(path);
}

std::string tracing_data(const RecordingFacts& facts) {
  const auto file = [&](const char* name) {
    return facts.tracefs_files.contains(name) ? facts.tracefs_files.at(name) : "";
  };
  std::string out{trace_dat::kMagic};
  put(out, "0.6", uint8_t{0}, uint8_t{8}, static_cast<uint32_t>(::getpagesize()));
  out += trace_dat::page_headers(file("events/header_page"), file("events/header_event"));
  out += trace_dat::format_list({}) + trace_dat::system_list(facts.formats);
  return out + with_size<uint32_t>("") + with_size<uint32_t>(file("printk_formats")) +
         with_size<uint64_t>("");
}

std::map<uint32_t, std::string> features_of(const RecordingFacts& facts, const Writer::Options& options) {
  std::map<uint32_t, std::string> features;
  utsname machine{};
  ::uname(&machine);
  put_text(features[kHostname], machine.nodename);
  put_text(features[kRelease], machine.release);
  put_text(features[kVersion], "sonde");
  put_text(features[kArchitecture], machine.machine);
  put(features[kCpuCounts], static_cast<uint32_t>(::sysconf(_SC_NPROCESSORS_CONF)),
      static_cast<uint32_t>(::sysconf(_SC_NPROCESSORS_ONLN)));
  put(features[kCommandLine], static_cast<uint32_t>(options.command.size()));
  for (const std::string& word : options.command) put_text(features[kCommandLine], word);
  std::string& descriptions = features[kEventDescriptions];
  put(descriptions, static_cast<uint32_t>(facts.events.size()), uint32_t{sizeof(perf_event_attr)});
  for (const RecordedEvent& event : facts.events) {
    put(descriptions, event.attributes, static_cast<uint32_t>(event.ids.size()));
    put_text(descriptions, event.name);
    for (const uint64_t id : event.ids) put(descriptions, id);
  }
  if (!facts.formats.empty()) features[kTracingFormats] = tracing_data(facts);
  // The fields are a version, the method (zstd), its level, a ratio, and the most that a record expands to.
  if (options.compression != 0)
    put(features[kCompression], uint32_t{0}, uint32_t{1}, options.compression, uint32_t{1},
        uint32_t{2 * kLargestBlock});
  return features;
}

}  // namespace

Result<void> Writer::open() {
  const std::string& path = options_.path;
  struct stat status {};
  is_pipe_ = path == "-" || (::stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode));
  if (is_pipe_) {
    file_ = path == "-" ? Fd{::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)} : TRY(open_pipe_or_device(path));
    return ::isatty(file_.get()) == 0 ? Result<void>{}
                                      : error("a recording is binary; give -o FILE, or use a pipe");
  }
  file_ = TRY(create_recording_file(path));
  return {};
}

// Encodes the header's contents as records, which is how a pipe carries them.
std::string Writer::as_records(const RecordingFacts& facts) const {
  std::string out;
  for (const RecordedEvent& event : is_pipe_ ? facts.events : std::vector<RecordedEvent>{}) {
    PerfRecordWriter record{out, kAttributes, 0};
    record.put(event.attributes);
    for (const uint64_t id : event.ids) record.put(id);
  }
  for (auto [feature, bytes] : features_) {
    bytes.append(-bytes.size() % 8, '\0');
    if (feature == kTracingFormats) {
      PerfRecordWriter{out, kTracingData, 0}.put(uint64_t{bytes.size()});
      out += bytes;
    } else if (bytes.size() <= kLargestBody) {
      PerfRecordWriter record{out, kFeature, 0};
      record.put(uint64_t{feature});
      record.put_bytes(as_bytes(bytes));
    }
  }
  for (const RecordedEvent& event : facts.events) {
    PerfRecordWriter record{out, kEventUpdate, 0};
    record.put(kUpdateOfName, event.ids.empty() ? 0 : event.ids.front());
    record.put_text(event.name.substr(0, kLargestBody));
  }
  if (!kernel_build_.empty()) put_build(out, kBuildIdRecord, "[kernel.kallsyms]", kernel_build_);
  return out;
}

// The features come after the records, where a recording that is cut short would lack them. So a section that
// perf no longer uses holds them too.
std::string Writer::head(const RecordingFacts& facts) {
  const std::string early = as_records(facts);
  std::string out{kMagic};
  put(out, is_pipe_ ? kPipeHeaderSize : kFileHeaderSize);
  if (is_pipe_) return out + early;
  std::string ids;
  std::string table;
  for (const RecordedEvent& event : facts.events) {
    put(table, event.attributes, kFileHeaderSize + ids.size(), event.ids.size() * 8);
    for (const uint64_t id : event.ids) put(ids, id);
  }
  const uint64_t early_start = kFileHeaderSize + ids.size() + table.size();
  put(out, sizeof(perf_event_attr) + 16, kFileHeaderSize + ids.size(), table.size(),
      early_start + early.size(), uint64_t{0}, early_start, early.size());
  out.resize(kFileHeaderSize);
  return out + ids + table + early;
}

Result<void> Writer::begin(const RecordingFacts& facts) {
  TRY(open());
  for (const RecordedEvent& event : facts.events) {
    if (is_pipe_ && event.ids.size() * 8 > kLargestBody)
      return error("a pipe cannot hold so many threads and CPUs; give -o FILE");
  }
  features_ = features_of(facts, options_);
  kernel_build_ = facts.kernel_build;
  write(head(facts));
  records_start_ = size_;
  if (options_.compression == 0) return status_;
  zstd_.reset(ZSTD_createCCtx(), ZSTD_freeCCtx);
  ZSTD_CCtx_setParameter(zstd_.get(), ZSTD_c_compressionLevel, options_.compression);
  return status_;
}

void Writer::add(Bytes record) {
  if (Cursor in{record, "a record"}; in.read<perf_event_header>().type == PERF_RECORD_SAMPLE) {
    in.bytes(24);  // The sample's identifier, address, pid and tid.
    const auto time = in.read<uint64_t>();
    span_ = {std::min(span_.first, time), std::max(span_.second, time)};
  }
  pending_ += as_text(record);
  if (pending_.size() >= kLargestBlock) flush();
}

std::string Writer::compressed(std::string_view records) {
  std::string out;
  std::string body(kLargestBody, '\0');
  ZSTD_inBuffer from{records.data(), records.size(), 0};
  for (size_t left = 1; left != 0 && status_;) {
    ZSTD_outBuffer to{body.data(), body.size(), 0};
    left = ZSTD_compressStream2(zstd_.get(), &to, &from, ZSTD_e_flush);
    if (ZSTD_isError(left)) status_ = error("cannot compress the samples: {}", ZSTD_getErrorName(left));
    PerfRecordWriter{out, kCompressed, 0}.put_bytes(as_bytes(body).first(to.pos));
  }
  return out;
}

bool Writer::flush() {
  if (pending_.empty()) return static_cast<bool>(status_);
  if (zstd_) pending_ = compressed(pending_);
  put(pending_, perf_event_header{kFinishedRound, 0, sizeof(perf_event_header)});
  write(pending_);
  pending_.clear();
  overwrite(kSizeOfRecordsAt, size_ - records_start_);
  return static_cast<bool>(status_);
}

void Writer::write(std::string_view bytes) {
  if (status_)
    status_ = write_all(file_.get(), bytes, options_.path == "-" ? "to standard output" : options_.path);
  if (status_) size_ += bytes.size();
}

void Writer::overwrite(uint64_t offset, uint64_t word) {
  if (status_ && !is_pipe_ && ::pwrite(file_.get(), &word, sizeof word, static_cast<off_t>(offset)) < 0)
    status_ = os_error(errno, "cannot write {}", options_.path);
}

Result<void> Writer::finish(const std::map<std::string, std::string>& builds) {
  flush();
  if (is_pipe_) return status_;
  if (!kernel_build_.empty()) put_build(features_[kBuildIds], 0, "[kernel.kallsyms]", kernel_build_);
  for (const auto& [path, build] : builds) put_build(features_[kBuildIds], 0, path, build);
  if (span_.second != 0) put(features_[kSampleTimes], span_.first, span_.second);
  std::string table;
  std::string sections;
  uint64_t bits = 0;
  for (const auto& [feature, bytes] : features_) {
    put(table, size_ + features_.size() * 16 + sections.size(), bytes.size());
    sections += bytes;
    bits |= uint64_t{1} << feature;
  }
  write(table + sections);
  overwrite(kFeatureBitsAt, bits);
  return status_;
}

}  // namespace sonde::perf_data
