// Finds where a file is to be written, without being led astray by what another user has planted.
#pragma once

#include "base/fd.h"

namespace sonde {

// The folder is held open and the name is no link, so nothing that is planted later can redirect it.
struct DestinationPath {
  // Follows links of root's and of the user's own. Root also follows another user's link to that user's
  // folder.
  static Result<DestinationPath> find(const std::string& path);

  // Fails for a file that someone else may have put there, to read it or to have another overwritten.
  Result<Fd> open(int flags, unsigned mode = 0) const;

  std::string path;  // The path as the user gave it.
  Fd folder;
  std::string name;
  bool is_descriptor = false;  // It is in /proc, as /dev/stdout is, and cannot be replaced.
};

}  // namespace sonde
