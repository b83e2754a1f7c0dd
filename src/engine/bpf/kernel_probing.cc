#include "engine/bpf/kernel_probing.h"

#include <algorithm>

#include "base/text.h"
#include "kernel/rights.h"
#include "symbols/code/calling_convention.h"

namespace sonde::bpf {

// Probing these has hung kernels: they run where RCU is not watching, or on the way to every handler.
bool is_part_of_tracing(std::string_view name) {
  constexpr std::string_view kPrefixes =
      "rcu_ __rcu_ ct_ __ct_ bpf_ __bpf_ migrate_disable migrate_enable preempt_count_ arch_cpu_idle "
      "default_idle "
      "acpi_idle intel_idle mwait_idle poll_idle native_safe_halt pv_native_safe_halt cpuidle_enter_state "
      "ftrace_ __ftrace_ fprobe_ rethook_ kprobe_ trace_hardirqs";
  return std::ranges::any_of(words_of(kPrefixes),
                             [&](std::string_view prefix) { return name.starts_with(prefix); });
}

void TraceableFunctions::read(RunningKernel& kernel) {
  const Result<Tracefs*> tracefs = kernel.tracefs();
  Result<std::string> text = tracefs ? (*tracefs)->read("available_filter_functions") : tracefs.error();
  if (text) text_ = text.take();
  for (const std::string_view line : split(text_, '\n')) {
    if (!line.empty()) names_.insert(line.substr(0, line.find(' ')));
  }
}

// A trampoline finds its function by name, and has its arguments in order only if each is in one register.
Result<Trampoline> Trampoline::find(RunningKernel& kernel, const KernelSymbol& symbol, bool reads_arguments) {
  const std::vector<Variable> parameters =
      parameters_at_entry(TRY(kernel.prototype_of(symbol.name, symbol.module)));
  const bool plain = std::ranges::all_of(parameters, [](const Variable& one) {
    return one.place && one.place->loads.empty() && one.place->pieces.empty();
  });
  const std::optional<uint32_t> id = TRY(kernel.types(symbol.module))->function_id(symbol.name);
  Fd module_types = symbol.module.empty() ? Fd{} : open_module_types(symbol.module);
  if (!id || (!plain && reads_arguments) || TRY(kernel.symbols())->named(symbol.name).size() != 1 ||
      (!symbol.module.empty() && !module_types))
    return Error{};
  return Trampoline{*id, std::move(module_types)};
}

Result<void> check_kernel_probes(size_t count, RunningKernel& kernel, Attachments& attachments) {
  constexpr size_t kMostSingleProbes = 2048;
  if (!TRY(kernel.symbols())->has_addresses()) return Error{why_addresses_are_hidden()};
  if (count <= kMostSingleProbes || attachments.hook_for_kernel_functions() != Hook::probe) return {};
  return error(
      "this kernel takes probes only one by one, and removing {} would take many minutes; select at most {}",
      grouped(count), grouped(kMostSingleProbes));
}

Result<void> check_program_probes(size_t count, Attachments& attachments) {
  if (attachments.hook_for_programs() != Hook::probe || count <= kMostSingleUprobes) return {};
  return error(
      "this kernel takes a program's probes only one by one, and removing {} would take many minutes; "
      "select fewer functions, or use Linux 6.10 or later",
      grouped(count));
}

}  // namespace sonde::bpf
