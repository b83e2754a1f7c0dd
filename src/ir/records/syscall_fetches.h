// Handler code that copies the memory that system calls' decoders will need. A *fetch* describes one such
// copy. The code is one loop that interprets a table of fetches, so its size does not grow with the number of
// calls.
#pragma once

#include "ir/records/records.h"
#include "syscall/kind.h"

namespace sonde::ir {

class SyscallFetches {
 public:
  explicit SyscallFetches(const RecordOptions& options) : options_(options) {}

  uint32_t size() const { return static_cast<uint32_t>(words_.size() / 2); }
  void add(const decode::Fetch& fetch);
  size_t event_bytes() const;

  using Describe = std::function<void(Int descriptor)>;
  // Emits a loop over `count` fetches from `first`. `result` is zero at a call's start. Returns 1 if any
  // memory could not be read.
  Int write(Builder& builder, Int first, Int count, Int result, const Describe& describe) const;

 private:
  RecordOptions options_;
  std::vector<int64_t> words_;
  uint32_t kinds_ = 0;  // A bit for each Fetch::How that is in use.
};

}  // namespace sonde::ir
