// Writes perf.data in such a way that what has been flushed can be read even if the recording is cut short.
#pragma once

#include <memory>

#include "base/fd.h"
#include "model/recording.h"

struct ZSTD_CCtx_s;

namespace sonde::perf_data {

class Writer final : public RecordingSink {
 public:
  struct Options {
    std::string path;  // "-" is standard output. Anything but a regular file gets perf's layout for pipes.
    int compression = 0;
    std::vector<std::string> command;  // sonde's own command line.
  };

  explicit Writer(Options options) : options_(std::move(options)) {}

  // An older file is renamed to PATH.old here, and not before.
  Result<void> begin(const RecordingFacts& facts) override;
  void add(Bytes record) override;
  bool flush() override;
  Result<void> finish(const std::map<std::string, std::string>& builds) override;

  uint64_t size() const { return size_; }

 private:
  Result<void> open();
  std::string head(const RecordingFacts& facts);
  std::string as_records(const RecordingFacts& facts) const;
  std::string compressed(std::string_view records);
  void write(std::string_view bytes);
  void overwrite(uint64_t offset, uint64_t word);

  Options options_;
  Fd file_;
  bool is_pipe_ = false;
  std::string kernel_build_;
  std::map<uint32_t, std::string> features_;
  std::shared_ptr<ZSTD_CCtx_s> zstd_;
  std::string pending_;
  std::pair<uint64_t, uint64_t> span_{UINT64_MAX, 0};  // The earliest and the latest time of a sample.
  uint64_t size_ = 0;
  uint64_t records_start_ = 0;
  Result<void> status_;
};

}  // namespace sonde::perf_data
