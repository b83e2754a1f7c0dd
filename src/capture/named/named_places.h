// Where the kernel's named probes are.
#pragma once

#include "engine/ftrace/named_probes.h"
#include "kernel/running_kernel.h"
#include "probe/syntax.h"
#include "symbols/code/object_code.h"

namespace sonde {

class NamedPlaces {
 public:
  explicit NamedPlaces(RunningKernel& kernel) : kernel_(kernel) {}

  // Yields a place such as "vfs_write" or "main+12", or else an address.
  std::string describe(const NamedProbe& probe);

 private:
  RunningKernel& kernel_;
  std::map<std::string, std::unique_ptr<ObjectCode>> objects_;
};

// Turns a probe:NAME that nobody has added into the kernel's function NAME. Any other probe stays as it is.
Probe stand_in_for_missing(const Probe& probe, RunningKernel& kernel);

// Does the same, and also turns a named probe into the function that it stands on, since BPF cannot read a
// named probe. Fails for one that is elsewhere than at a function's entry or return.
Result<Probe> function_behind(const Probe& probe, RunningKernel& kernel);

}  // namespace sonde
