// Names for the kernel addresses in a recording.
//
// The kernel and its modules are loaded at other addresses at each boot, so the symbols at hand may not match
// the recorded addresses. A recording says where one symbol, the *anchor*, was, and where each module began.
// The distance to where those are now is added to each address.
#pragma once

#include "kernel/running_kernel.h"
#include "target/code/task_history.h"

namespace sonde {

class KernelNames {
 public:
  // Uses the running kernel's symbols if it is the recorded kernel, by `build_id` or else by `release`.
  KernelNames(const TaskHistory& tasks, RunningKernel& kernel, const std::string& build_id,
              const std::string& release);
  KernelNames(const TaskHistory& tasks, KernelSymbols given) : tasks_(tasks), given_(std::move(given)) {}

  PlaceName find(const BinaryName& binary, uint64_t address);
  // Says why the kernel's symbols could not be had. It is empty unless they were needed.
  const std::string& note() const { return note_; }

 private:
  const KernelSymbols* symbols();
  std::optional<uint64_t> shift_of(const BinaryName& binary, const KernelSymbols& symbols);

  const TaskHistory& tasks_;
  RunningKernel* running_ = nullptr;
  std::optional<KernelSymbols> given_;
  std::map<std::string, std::optional<uint64_t>> shifts_;
  std::string note_;
};

}  // namespace sonde
