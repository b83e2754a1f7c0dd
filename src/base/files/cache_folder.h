// Files that the user's runs of sonde leave for later ones, under $XDG_CACHE_HOME or ~/.cache.
//
// Nothing here fails: an entry that is missing, damaged, or not the user's alone is simply not found, and one
// that cannot be written is not kept.
#pragma once

#include <initializer_list>
#include <optional>

#include "base/mapping.h"

namespace sonde {

class CacheFolder {
 public:
  // Yields nothing if the user has no cache folder of their own. When the files pass `most_bytes`, those that
  // were used longest ago are removed.
  static std::optional<CacheFolder> open(const char* name, uint64_t most_bytes);

  struct Entry {
    Mapping file;
    Bytes contents;
  };
  std::optional<Entry> find(std::string_view key) const;

  // The contents are the parts, one after another.
  void store(std::string_view key, std::initializer_list<std::string_view> parts) const;

 private:
  CacheFolder(Fd folder, uint64_t most_bytes) : folder_(std::move(folder)), most_bytes_(most_bytes) {}
  void make_room(uint64_t bytes) const;

  Fd folder_;
  uint64_t most_bytes_;
};

}  // namespace sonde
