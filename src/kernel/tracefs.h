// The kernel's tracing file system.
#pragma once

#include <compare>
#include <string>
#include <vector>

#include "base/fd.h"

namespace sonde {

struct Tracepoint {
  std::string system;
  std::string name;

  std::string text() const { return system + ":" + name; }
  bool operator==(const Tracepoint&) const = default;
};

class Tracefs {
 public:
  // Where tracefs is not mounted, mounts it for this process alone.
  static Result<Tracefs> open();
  explicit Tracefs(std::string root, Fd mount = {}) : root_(std::move(root)), mount_(std::move(mount)) {}

  bool is_private() const { return static_cast<bool>(mount_); }
  const std::string& root() const { return root_; }

  // If permission is denied, the error names the missing right and keeps its errno.
  Result<Fd> open_file(std::string_view name, int flags = O_RDONLY) const;
  Result<std::string> read(std::string_view name) const;
  bool has(std::string_view name) const;

  // Sorted by their text.
  Result<std::vector<Tracepoint>> tracepoints() const;
  Result<uint64_t> id_of(const Tracepoint& tracepoint) const;

 private:
  std::string root_;
  Fd mount_;
};

std::string event_file(const Tracepoint& tracepoint, std::string_view file);

}  // namespace sonde
