// Which of the kernel's functions can be probed, and how.
#pragma once

#include <absl/container/flat_hash_set.h>

#include "engine/bpf/attach.h"
#include "kernel/running_kernel.h"

namespace sonde::bpf {

// Trampolines (fentry and fexit) cost the least at each hit, but the most to attach.
constexpr size_t kMostTrampolines = 16;

// Whether probing the function could hang the kernel. A wildcard must leave such functions out.
bool is_part_of_tracing(std::string_view name);

class TraceableFunctions {
 public:
  void read(RunningKernel& kernel);
  // Allows every name until read() has been called, or if the kernel's list cannot be read.
  bool allows(std::string_view name) const { return names_.empty() || names_.contains(name); }

 private:
  std::string text_;
  absl::flat_hash_set<std::string_view> names_;
};

struct Trampoline {
  // Fails, without a message, for a function that must have a kprobe.
  static Result<Trampoline> find(RunningKernel& kernel, const KernelSymbol& symbol, bool reads_arguments);

  TypedFunction function() const { return {id, std::max(module_types.get(), 0)}; }

  uint32_t id;
  Fd module_types;
};

// These fail if the kernel would take too long to remove `count` kprobes, or uprobes, one by one.
Result<void> check_kernel_probes(size_t count, RunningKernel& kernel, Attachments& attachments);
Result<void> check_program_probes(size_t count, Attachments& attachments);

}  // namespace sonde::bpf
