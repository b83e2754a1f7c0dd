// Sees to it that a recording can name its code later: its mappings say which build each file was, and the
// files that samples were in are kept.
#pragma once

#include <thread>

#include "symbols/binaries.h"

namespace sonde {

class KeptCode {
 public:
  // Without `keeps_copies`, the files are only identified.
  KeptCode(Binaries& binaries, bool keeps_copies) : binaries_(binaries), keeps_copies_(keeps_copies) {}
  KeptCode(const KeptCode&) = delete;
  KeptCode& operator=(const KeptCode&) = delete;
  ~KeptCode();

  // Rewrites the record of a mapping so that it tells its binary by build ID or by fingerprint.
  void identify(std::string& record, uint32_t binary);

  void note_sample_in(uint32_t binary) {
    if (binary >= is_sampled_.size() || !is_sampled_[binary]) note_first_sample_in(binary);
  }

  // Yields the build IDs of the files that samples were in, by path.
  std::map<std::string, std::string> build_ids() const;
  // Completes the copies in perf's cache. What cannot be kept gets a note.
  void finish(std::vector<std::string>& notes);

 private:
  struct Identity {
    std::string build_id;
    uint64_t fingerprint = 0;
    bool operator==(const Identity&) const = default;
  };

  struct Copy {
    std::function<Result<void>()> make;
    std::thread early;  // Joinable if the copy is made during the recording.
    Result<void> outcome;
  };

  static Identity identity_of(const ElfFile& file);
  void note_first_sample_in(uint32_t binary);

  Binaries& binaries_;
  bool keeps_copies_;
  std::map<uint32_t, Identity> identities_;  // By binary, as each was when it was first mapped.
  std::vector<bool> is_sampled_;
  std::map<uint32_t, Copy> copies_;
};

}  // namespace sonde
