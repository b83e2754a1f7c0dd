// Emulates a program's `ret` in the handler that probes it.
//
// After a uprobe's handler, the kernel single-steps the probed instruction, which takes several times as long
// as the breakpoint and the handler together. New kernels skip that step if the handler has changed the
// instruction pointer. So a handler on a `ret` pops the return address itself.
#pragma once

#include "engine/bpf/codegen/assembler.h"

namespace sonde {
class RunningKernel;
}

namespace sonde::bpf {

class Attachments;

// Offsets in the kernel's structures, by which the handler checks that emulation is safe.
struct ReturnLayout {
  std::optional<int64_t> thread_features;  // In the task, if the kernel has shadow stacks.
  int64_t run_context;                     // In the task.
  int64_t probe;                           // In the run context.
  int64_t next_user, previous_user;        // In the probe: its links in the list of the uprobe's consumers.
};

// Returns nothing unless a trial shows that this kernel lets a handler emulate a return.
std::optional<ReturnLayout> try_return_emulation(RunningKernel& kernel, Attachments& attachments);

// Emits the end of a handler. If emulation might differ from the processor's `ret`, the kernel steps as
// usual.
void emit_emulated_return(Assembler& out, const ReturnLayout& layout);

}  // namespace sonde::bpf
