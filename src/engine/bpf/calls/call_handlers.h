// Builds the handler for each kind of site: the gate's check, and then CallWriter's code.
#pragma once

#include "engine/bpf/calls/call_writer.h"
#include "engine/bpf/gate.h"
#include "probe/program_points.h"

namespace sonde::bpf {

// Returns 1 if a conditional jump with this condition code, or ProbePoint::kAlways, is taken under `flags`.
ir::Int is_taken(ir::Int flags, ir::Int code);

class CallHandlers {
 public:
  CallHandlers(const Gate& gate, const CallTables& tables, bool apart)
      : gate_(gate), tables_(tables), apart_(apart) {}

  // Whether a function with these predicates is *followed*: its returns are probed too, where they can be.
  bool follows(const ir::CallPredicates& predicates) const {
    return tables_.options.paths || (tables_.options.traces() && !tables_.options.entries_only) ||
           predicates.needs_return();
  }

  // From a system call's number to its site_number() plus one, so that zero can mean "not selected".
  using SyscallCounters = std::map<uint32_t, uint64_t>;
  Result<ir::Program> for_syscalls(const ir::CallPredicates& predicates, const SyscallCounters& counters,
                                   bool on_return) const;

  // Packs the fields of site_number.h.
  static uint64_t site_number(uint32_t counter, const ir::CallPredicates& predicates,
                              const ProbePoint& point = {});
  Result<ir::Program> for_kernel_function(const ir::CallPredicates& predicates, bool on_return) const;
  Result<ir::Program> for_event(const ir::CallPredicates& predicates) const;

  struct ProgramKind {
    bool is_followed;
    bool on_goroutine;
  };
  Result<ir::Program> for_program(const ir::CallPredicates& predicates, ProgramKind kind) const;

  ir::Program for_thread_exit() const;
  ir::Program for_task_release() const;
  // sonde runs this one itself, for each stack with open calls. Its input words are the stack's key and the
  // time.
  ir::Program for_end_of_run() const;

 private:
  Result<void> write_program_hit(ir::Builder& builder, ir::Int number, const ir::CallPredicates& predicates,
                                 ProgramKind kind) const;
  CallSite kernel_site(ir::Builder& builder, const CallWriter& writer) const;
  ir::Inputs inputs_for(ir::Builder& builder) const;

  const Gate& gate_;
  const CallTables& tables_;
  bool apart_;
};

}  // namespace sonde::bpf
