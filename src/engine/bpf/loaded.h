// A handler that the kernel has verified.
#pragma once

#include "engine/bpf/maps.h"

namespace sonde::bpf {

// The kernel function that a function_entry or function_exit handler is for, or a system_call's tracepoint.
struct TypedFunction {
  uint32_t id = 0;       // In BTF.
  int module_types = 0;  // A descriptor of its module's BTF, if it is in one.
};

class Loaded {
 public:
  // If the verifier refuses it, that is a bug in sonde: the error says so, and where its log is. Only for a
  // kernel function is the refusal taken to be the function's, and plain.
  static Result<Loaded> load(const ir::Program& program, Hook hook, const Maps& maps,
                             TypedFunction function = {}, const std::optional<ReturnLayout>& returns = {});

  // The handler's rehearsal (ir/rehearsal.h), as a program that may sleep. Nothing if the handler needs none,
  // or the kernel lets nothing sleep at this hook.
  static std::optional<Loaded> load_rehearsal(const ir::Program& handler, Hook hook, const Maps& maps,
                                              TypedFunction function = {});
  // For a uprobe or a tracepoint, load() has loaded that too. It is to run just before this. It may be null.
  const Loaded* rehearsal() const { return rehearsal_.get(); }

  int descriptor() const { return program_.get(); }
  // Whether it was given `returns`, and the verifier allowed that.
  bool can_return() const { return can_return_; }

  // Runs a raw_tracepoint handler here and now.
  Result<void> run(Words words) const;

  // Hits for which it did not run, because it or too many others were in progress on that CPU.
  uint64_t misses() const;

 private:
  static Result<Loaded> load_one(const ir::Program& handler, Linkage linkage, TypedFunction function);

  std::unique_ptr<Loaded> rehearsal_;
  Fd program_;
  Fd scratch_;
  size_t scratch_size_ = 0;
  uint32_t slots_ = 0;
  bool has_scratch_per_cpu_ = true;
  bool can_return_ = false;
};

// Linux 6.6's value, which Debian 12's headers lack.
constexpr auto kUprobeMultiAttachment = static_cast<bpf_attach_type>(48);

}  // namespace sonde::bpf
