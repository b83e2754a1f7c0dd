// Measures what the kernel takes for one hit of a uprobe.
//
// That differs tenfold between machines, mostly by how a hypervisor treats the traps, and a handler cannot
// time the traps around itself. So sonde probes a few instructions of its own, and times calls of those.
#pragma once

#include "engine/bpf/attach.h"

namespace sonde::bpf {

// The time of a hit whose handler does nothing, by how the kernel runs the probed instruction.
struct UprobeCost {
  double emulated_ns;
  double stepped_ns;
};

// This takes some milliseconds. The trial's probes stay among the attachments.
Result<UprobeCost> measure_uprobe_cost(Attachments& attachments);

}  // namespace sonde::bpf
