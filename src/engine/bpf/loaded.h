// A handler that has been compiled to BPF, verified and loaded into the kernel.
#pragma once

#include "engine/bpf/maps.h"
#include "probe/emulated_entry.h"

namespace sonde::bpf {

// The kernel function that a function_entry or function_exit handler is for, or a system_call's tracepoint.
struct TypedFunction {
  uint32_t id = 0;       // In BTF.
  int module_types = 0;  // A descriptor of its module's BTF, if it is in one.
};

class Loaded {
 public:
  // A refusal by the verifier is reported as a bug in sonde, with the path of its log. The exception is a
  // trampoline on a kernel function, whose refusal is put down to the function and is an ordinary error.
  static Result<Loaded> load(const ir::Program& program, Hook hook, const Maps& maps,
                             TypedFunction function = {}, const std::optional<ReturnLayout>& returns = {});

  // Loads the handler's prefault program (ir/prefault.h) as a sleepable one. Returns nothing if the handler
  // needs none, or the kernel lets nothing sleep at this hook.
  static std::optional<Loaded> load_prefault_program(const ir::Program& handler, Hook hook, const Maps& maps,
                                                     TypedFunction function = {});
  // For a uprobe or tracepoint, load() also loads the prefault program, to run just before this. May be null.
  const Loaded* prefault_program() const { return prefault_.get(); }

  int descriptor() const { return program_.get(); }
  // Whether the handler emulates `ret`: it was given `returns`, and the verifier allowed that.
  bool can_return() const { return can_return_; }

  // The probed code's registers that the handler reads.
  RegisterSet registers_read() const { return registers_read_; }

  // Runs a raw_tracepoint handler here and now.
  Result<void> run(Words words) const;

  // Counts the hits that were skipped because the kernel forbade recursion, or no scratch area was free.
  uint64_t misses() const;

 private:
  static Result<Loaded> load_one(const ir::Program& handler, Linkage linkage, TypedFunction function,
                                 Integers integers = Integers::in_registers);

  std::unique_ptr<Loaded> prefault_;
  Fd program_;
  Fd scratch_;
  size_t scratch_size_ = 0;
  uint32_t slots_ = 0;
  bool has_scratch_per_cpu_ = true;
  bool can_return_ = false;
  RegisterSet registers_read_;
};

// Linux 6.6's value, which Debian 12's headers lack.
constexpr auto kUprobeMultiAttachment = static_cast<bpf_attach_type>(48);

}  // namespace sonde::bpf
