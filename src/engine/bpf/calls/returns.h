// A handler on a program's `ret` can do the return itself. That spares the kernel a single step, which takes
// several times as long as the breakpoint and the handler together.
#pragma once

#include "engine/bpf/codegen/assembler.h"

namespace sonde {
class RunningKernel;
}

namespace sonde::bpf {

class Attachments;

// Marks a site's number where the handler is to return.
constexpr uint64_t kDoesReturn = uint64_t{1} << 63;

// Where such a handler learns, in the kernel's structures, that it would do no harm.
struct ReturnLayout {
  std::optional<int64_t> thread_features;  // In the task, if the kernel has shadow stacks.
  int64_t run_context;                     // In the task.
  int64_t probe;                           // In the run context.
  int64_t next_user, previous_user;        // In the probe.
};

// Nothing unless this kernel is seen to let a handler return.
std::optional<ReturnLayout> try_returning(RunningKernel& kernel, Attachments& attachments);

// The handler's last act. Wherever a return would not be exactly the processor's, it is left to the kernel.
void emit_return(Assembler& out, const ReturnLayout& layout);

}  // namespace sonde::bpf
