// Sees to it that a recording can name its code later: its mappings say which build each file was, and the
// files that samples were in are kept.
#pragma once

#include "symbols/binaries.h"

namespace sonde {

class KeptCode {
 public:
  explicit KeptCode(Binaries& binaries) : binaries_(binaries) {}

  // Rewrites the record of a mapping so that it tells its binary by build ID or by fingerprint.
  void identify(std::string& record, uint32_t binary);

  void note_sample_in(uint32_t binary) {
    if (binary >= is_sampled_.size()) is_sampled_.resize(binaries_.size());
    is_sampled_[binary] = true;
  }

  // By path, for the files that samples were in.
  std::map<std::string, std::string> build_ids();
  // Puts those files in perf's cache. What cannot be kept gets a note.
  void keep(std::vector<std::string>& notes);

 private:
  struct Identity {
    std::string build_id;
    uint64_t fingerprint = 0;
    bool operator==(const Identity&) const = default;
  };

  static Identity identity_of(const ElfFile& file);
  Result<void> keep(uint32_t binary, const Identity& identity);

  Binaries& binaries_;
  std::map<uint32_t, Identity> identities_;  // As they were when each was mapped.
  std::vector<bool> is_sampled_;
};

}  // namespace sonde
