// What the running kernel tells about itself. Each part is read when first asked for.
#pragma once

#include <map>
#include <memory>

#include "base/lazy.h"
#include "kernel/perf/pmu.h"
#include "kernel/tracefs.h"
#include "symbols/kallsyms.h"
#include "symbols/types/btf.h"

namespace sonde {

struct RunFacts;

// Sets the host and the kernel of a live run.
void describe_this_machine(RunFacts& run);

class RunningKernel {
 public:
  static std::string release();
  // The build ID of the kernel's own image, or of a loaded module. Empty if it is not known.
  static std::string build_id(std::string_view module = {});
  // The value of one of the kernel's CONFIG_ options. Empty if the option was not set.
  static Result<std::string> option(std::string_view name);

  const Pmus& pmus() const { return pmus_; }
  Result<Tracefs*> tracefs();
  Result<std::vector<Tracepoint>*> tracepoints();
  Result<KernelSymbols*> symbols();

  Result<const Btf*> types(std::string_view module = {});
  // Fails if BTF has no prototype for the function, or several that differ.
  Result<Type> prototype_of(std::string_view function, std::string_view module);

 private:
  Pmus pmus_;
  Lazy<Tracefs> tracefs_;
  Lazy<std::vector<Tracepoint>> tracepoints_;
  Lazy<KernelSymbols> symbols_;
  Lazy<std::unique_ptr<Btf>> own_types_;
  std::map<std::string, Lazy<std::unique_ptr<Btf>>> module_types_;
};

}  // namespace sonde
