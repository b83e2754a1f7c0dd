// Whom a command runs as.
#pragma once

#include <sys/types.h>

#include <vector>

#include "base/result.h"

namespace sonde {

struct Identity {
  std::string name;  // As it was given.
  uid_t user;
  gid_t group;
  std::vector<gid_t> groups;
  std::vector<std::string> environment;  // HOME, USER and LOGNAME.

  // Of the calling process, which gives up its capabilities unless it becomes root. Yields zero or an errno.
  int assume() const;
};

// By USER or USER:GROUP, each a name or a number. Fails unless sonde may change its user.
Result<Identity> find_identity(const std::string& name);

}  // namespace sonde
