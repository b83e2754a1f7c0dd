#include "capture/samples/kept_code.h"

#include <absl/strings/escaping.h>
#include <linux/perf_event.h>

#include "base/text.h"
#include "base/thread.h"
#include "symbols/elf/build_cache.h"
#include "symbols/elf/debug_file.h"

namespace sonde {

KeptCode::Identity KeptCode::identity_of(const ElfFile& file) {
  std::string build_id = recorded_build_id(file);
  const uint64_t fingerprint = build_id.empty() ? fingerprint_of(file) : 0;
  return {std::move(build_id), fingerprint};
}

void KeptCode::identify(std::string& record, uint32_t binary) {
  // In a PERF_RECORD_MMAP2, a build ID takes the place of the device, the inode and its generation.
  constexpr size_t kIdentityAt = 40;
  constexpr size_t kGenerationAt = 56;
  constexpr size_t kIdentitySize = 24;
  constexpr size_t kPathAt = 72;

  const BinaryName& name = binaries_.name(binary);
  const ElfFile* file = binaries_.file(binary);
  if (file == nullptr && name.fingerprint == 0) return;
  if (!identities_.contains(binary))
    identities_[binary] = file != nullptr ? identity_of(*file) : Identity{"", name.fingerprint};
  const Identity& identity = identities_[binary];
  // The path may end in " (deleted)", which is no part of the file's name.
  if (file != nullptr && std::string_view{record}.substr(kPathAt).starts_with(name.path))
    record[kPathAt + name.path.size()] = '\0';

  if (identity.build_id.empty()) {
    std::memcpy(&record[kGenerationAt], &identity.fingerprint, sizeof identity.fingerprint);
    return;
  }
  const std::string id = absl::HexStringToBytes(identity.build_id);
  record.replace(kIdentityAt, kIdentitySize, kIdentitySize, '\0');
  record[kIdentityAt] = static_cast<char>(id.size());
  id.copy(&record[kIdentityAt + 4], id.size());
  auto header = Cursor{as_bytes(record), "a mapping"}.read<perf_event_header>();
  header.misc |= PERF_RECORD_MISC_MMAP_BUILD_ID;
  std::memcpy(record.data(), &header, sizeof header);
}

std::map<std::string, std::string> KeptCode::build_ids() const {
  std::map<std::string, std::string> builds;
  for (const auto& [binary, identity] : identities_) {
    if (binary < is_sampled_.size() && is_sampled_[binary] && !identity.build_id.empty())
      builds[binaries_.name(binary).path] = identity.build_id;
  }
  return builds;
}

void KeptCode::note_first_sample_in(uint32_t binary) {
  const auto known = identities_.find(binary);
  if (known == identities_.end()) return;
  is_sampled_.resize(binaries_.size());
  is_sampled_[binary] = true;
  if (!keeps_copies_) return;

  Copy& copy = copies_[binary];
  const Identity& identity = known->second;
  const ElfFile* mapped = binaries_.file(binary);
  if (mapped == nullptr) {
    copy.make = [this, binary, &identity] {
      const std::string map = binaries_.jit_map(binary);
      return map.empty() ? Result<void>{} : cache_jit_map(identity.fingerprint, map);
    };
    return;
  }
  // The file is opened again, since libelf's handles serve one thread, and since it may have shrunk.
  copy.make = [open_file_path = proc_path(mapped->descriptor()), path = mapped->path(), &identity,
               root = binaries_.process_root(binary)]() -> Result<void> {
    const Result<ElfFile> now = ElfFile::open(TRY(open_file(open_file_path)), path);
    if (!now || identity_of(*now) != identity) return error("it was written over during the recording");
    return cache_build(*now, root);
  };
  // A package is upgraded by renaming, which the open file outlasts, so its copy waits and does not disturb
  // the recording. Anything else may be written over in place.
  if (could_be_packaged(mapped->path())) return;
  copy.early = start_thread([&copy] {
    sigset_t faults;
    sigemptyset(&faults);
    sigaddset(&faults, SIGBUS);
    ::pthread_sigmask(SIG_UNBLOCK, &faults, nullptr);
    copy.outcome = copy.make();
  });
}

KeptCode::~KeptCode() {
  for (auto& [binary, copy] : copies_) {
    if (copy.early.joinable()) copy.early.join();
  }
}

void KeptCode::finish(std::vector<std::string>& notes) {
  constexpr size_t kMostListed = 3;
  std::vector<std::string> paths;
  std::string first_cause;
  for (auto& [binary, copy] : copies_) {
    if (copy.early.joinable())
      copy.early.join();
    else
      copy.outcome = copy.make();
    if (copy.outcome) continue;
    if (paths.empty()) first_cause = copy.outcome.error().message;
    paths.push_back(binaries_.name(binary).path);
  }
  if (!paths.empty())
    notes.push_back(
        fmt::format("no copy is kept of {}, so a report needs the same build at the same path: {}",
                    listed(paths, kMostListed), first_cause));
}

}  // namespace sonde
