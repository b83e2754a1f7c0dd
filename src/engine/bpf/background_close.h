// Closes descriptors without waiting for the kernel to release what they own.
//
// Only the last close of a descriptor waits. So sonde forks short-lived processes that hold copies, closes
// its own, and then lets them close theirs.
#pragma once

#include <vector>

#include "base/fd.h"

namespace sonde::bpf {

// The processes keep no other descriptor of sonde's. If they cannot be started, or are killed, the
// descriptors are closed all the same.
void close_in_background(std::vector<Fd> descriptors);

}  // namespace sonde::bpf
