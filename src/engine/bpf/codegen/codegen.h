// From a handler to BPF instructions.
#pragma once

#include <span>

#include "engine/bpf/calls/returns.h"
#include "engine/bpf/codegen/layout.h"

namespace sonde::bpf {

// What calls the handler, which decides what its inputs are.
enum class Hook {
  raw_tracepoint,
  tracepoint,
  perf_event,
  probe,  // A kprobe or uprobe of its own.
  kprobe_multi,
  uprobe_multi,
  function_entry,
  function_exit,
  // sys_enter or sys_exit, attached through BTF so that the saved registers take no helper to read.
  system_call,
  // The same two, through perf events.
  system_call_entry_event,
  system_call_exit_event,
};

constexpr bool is_system_call_event(Hook hook) {
  return hook == Hook::system_call_entry_event || hook == Hook::system_call_exit_event;
}

// How many handlers can be in progress on one CPU, by interruption or preemption, with scratch space each.
// The kernel lets no tracepoint's handler interrupt itself.
constexpr int scratch_slots(Hook hook) {
  return hook == Hook::system_call || is_system_call_event(hook) ? 1 : 8;
}

// The BTF ids of bpf_preempt_disable and bpf_preempt_enable.
struct PreemptionSwitch {
  uint32_t disable;
  uint32_t enable;
};

// The maps that the code refers to, by descriptor.
struct Linkage {
  Hook hook;
  std::span<const ir::Table> tables;
  std::vector<int> maps;  // By table.
  int constants = -1;     // The program's constants, and then a row's worth of zeros.
  int scratch = -1;
  int events = -1;
  int records = -1;                  // Where drafts are sent.
  bool records_are_samples = false;  // Then that is an array of perf events, and not a ring.
  int cgroup = -1;
  std::optional<ReturnLayout> returns;
  std::optional<PreemptionSwitch> preemption;
  bool may_sleep = false;

  // A handler that sleeps keeps its scratch space meanwhile.
  int slots() const { return scratch_slots(may_sleep ? Hook::probe : hook); }
};

// `program` has no calls.
Result<Assembled> generate(const ir::Program& program, const Layout& layout, const Linkage& linkage);

}  // namespace sonde::bpf
