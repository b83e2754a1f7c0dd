// Mounts one of the kernel's own file systems for sonde alone, on a machine where it is not mounted.
#pragma once

#include "base/fd.h"

namespace sonde {

// The mount is attached nowhere, and ends with its descriptor. On failure that is empty, and errno says why.
Fd mount_privately(const char* type);

}  // namespace sonde
