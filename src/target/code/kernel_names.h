// Names for the addresses of a kernel that may have been loaded elsewhere than the one whose symbols are at
// hand.
#pragma once

#include "kernel/running_kernel.h"
#include "target/code/task_history.h"

namespace sonde {

class KernelNames {
 public:
  // By the running kernel's symbols, if it is the recorded one. Where `build_id` is empty, `release` decides.
  KernelNames(const TaskHistory& tasks, RunningKernel& kernel, const std::string& build_id,
              const std::string& release);
  KernelNames(const TaskHistory& tasks, KernelSymbols given) : tasks_(tasks), given_(std::move(given)) {}

  PlaceName find(const BinaryName& binary, uint64_t address);
  // Why something had no name. Empty if nothing was asked for in vain.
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
