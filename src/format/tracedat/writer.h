// trace.dat wants each CPU's pages in one piece, so they are gathered at the end. Until then the file holds
// them in the order of their coming, in sections that sonde can read.
#pragma once

#include <mutex>

#include <functional>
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

  // Only now does an older file become PATH.old.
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
  std::string start_;     // Up to the offset of the options.
  std::string tables_;    // As the finished file will have them.
  std::string pointers_;  // The options that lead to those.
  std::string names_;
  std::mutex mutex_;
  uint64_t size_ = 0;
  std::map<int, Extents> data_;
};

}  // namespace sonde::trace_dat
