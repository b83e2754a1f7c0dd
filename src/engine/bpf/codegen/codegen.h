// Compiles a handler to BPF, one instruction at a time, with its variables where layout.h has put them.
#pragma once

#include <span>

#include "engine/bpf/calls/returns.h"
#include "engine/bpf/codegen/layout.h"

namespace sonde::bpf {

// The kind of attachment that calls a handler. It decides the program's type, and how inputs are read.
enum class Hook {
  raw_tracepoint,
  tracepoint,
  perf_event,
  probe,  // A single kprobe or uprobe, through a perf event.
  kprobe_multi,
  uprobe_multi,
  function_entry,
  function_exit,
  // sys_enter or sys_exit, attached through BTF so that the saved registers take no helper to read.
  system_call,
  // sys_enter and sys_exit again, attached through perf events.
  system_call_entry_event,
  system_call_exit_event,
};

constexpr bool is_system_call_event(Hook hook) {
  return hook == Hook::system_call_entry_event || hook == Hook::system_call_exit_event;
}

// The number of scratch areas for each CPU: one for every run of the handler that can be in progress there,
// by interruption or preemption. The kernel lets no tracepoint's handler interrupt itself.
constexpr int scratch_slots(Hook hook) {
  return hook == Hook::system_call || is_system_call_event(hook) ? 1 : 8;
}

// The BTF ids of bpf_preempt_disable and bpf_preempt_enable.
struct PreemptionSwitch {
  uint32_t disable;
  uint32_t enable;
};

// What the generated code is linked to: its hook, and the descriptors of its maps.
struct Linkage {
  Hook hook;
  std::span<const ir::Table> tables;
  std::vector<int> maps;  // By table.
  int constants = -1;     // The program's constants, and then a row's worth of zeros.
  int scratch = -1;
  int events = -1;
  int records = -1;                  // The map that Op::send writes to.
  bool records_are_samples = false;  // `records` is an array of perf events, and not a ring buffer.
  int cgroup = -1;
  std::optional<ReturnLayout> returns;  // Set if the handler is to emulate a `ret`.
  std::optional<PreemptionSwitch> preemption;
  bool may_sleep = false;

  // A handler keeps its scratch area while it sleeps, so a sleepable one needs several at any hook.
  int slots() const { return scratch_slots(may_sleep ? Hook::probe : hook); }
};

Result<Assembled> generate(const ir::Program& program, const Layout& layout, const Linkage& linkage);

}  // namespace sonde::bpf
