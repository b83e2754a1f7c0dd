// Closes descriptors without waiting for the kernel to let go of what they own.
#pragma once

#include <vector>

#include "base/fd.h"

namespace sonde::bpf {

// Short-lived processes make the last close of each, and then end. They hold nothing else of sonde's. If they
// cannot be started, or are killed, the descriptors are closed all the same.
void close_in_background(std::vector<Fd> descriptors);

}  // namespace sonde::bpf
