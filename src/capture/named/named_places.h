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

  // "vfs_write", "main+12", or an address.
  std::string describe(const NamedProbe& probe);

 private:
  RunningKernel& kernel_;
  std::map<std::string, std::unique_ptr<ObjectCode>> objects_;
};

// The kernel's function NAME for a probe:NAME that nobody has added. Any other probe stays as it is.
Probe stand_in_for_missing(const Probe& probe, RunningKernel& kernel);

// The same; and since BPF cannot read a named probe, the function that one stands on. Fails for one that is
// elsewhere than at a function's entry or return.
Result<Probe> function_behind(const Probe& probe, RunningKernel& kernel);

}  // namespace sonde
