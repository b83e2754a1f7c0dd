// Writes trace.dat. The format wants each CPU's pages in one piece, but they arrive interleaved, and a
// recording should survive a crash. So while it is under way, the file holds the pages in order of arrival,
// in sections that only sonde reads. finish() then writes a proper file from it, which takes its place.
#pragma once

#include <functional>
#include <mutex>

#include "base/fd.h"
#include "base/files/sink.h"
#include "format/tracedat/compression.h"
#include "format/tracedat/layout.h"
#include "model/events/page_recording.h"

namespace sonde::trace_dat {

class Writer final : public PageSink {
 public:
  struct Options {
    std::string path;
    int version = 7;
    Compression compression = Compression::zstd;
  };

  explicit Writer(Options options) : options_(std::move(options)) {}

  // An older file is renamed to PATH.old here, and not before.
  Result<void> begin(const KernelDescription& kernel) override;
  Result<void> add_pages(int cpu, int pipe, size_t bytes) override;
  Result<void> set_names(std::string saved_cmdlines) override;
  Result<void> finish(const std::vector<std::string>& statistics) override;

  uint64_t size() const { return size_; }

 private:
  using Extents = std::vector<Extent>;

  std::string section(Id id, std::string_view body) const;
  uint64_t reserve(uint64_t bytes);
  Result<void> write_at(uint64_t offset, std::string_view bytes) const;
  Result<void> read(const Extents& extents, size_t block_size,
                    const std::function<Result<void>(std::string_view)>& take) const;
  Result<Extents> compress(const Extents& pages);
  std::map<int, Extent> lay_out(uint64_t start) const;
  Result<void> write_data(Sink& out, uint64_t position) const;
  Result<void> write_sections(Sink& out, const std::string& options);
  Result<void> write_sequence(Sink& out, const std::string& options);

  Options options_;
  Fd file_;
  uint32_t page_size_ = 0;
  uint32_t cpus_ = 0;
  std::string clocks_;
  std::string start_;     // The file's header, up to the offset of the options.
  std::string tables_;    // The formats, symbols and types, as in the finished file.
  std::string pointers_;  // The options that point at the tables.
  std::string names_;
  std::mutex mutex_;
  uint64_t size_ = 0;
  std::map<int, Extents> data_;
};

}  // namespace sonde::trace_dat
