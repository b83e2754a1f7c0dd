// Whom a command runs as.
#pragma once

#include <sys/types.h>

#include <vector>

#include "base/result.h"

namespace sonde {

struct Identity {
  std::string name;  // The name as the user gave it.
  uid_t user;
  gid_t group;
  std::vector<gid_t> groups;
  std::vector<std::string> environment;  // HOME, USER and LOGNAME.

  // The calling process takes this identity, and loses its capabilities unless it becomes root. Returns zero
  // or an errno.
  int assume() const;
};

// `name` is USER or USER:GROUP, each a name or a number. Fails unless sonde may change its user.
Result<Identity> find_identity(const std::string& name);

}  // namespace sonde
