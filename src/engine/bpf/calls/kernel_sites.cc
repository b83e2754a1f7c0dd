#include "engine/bpf/calls/kernel_sites.h"

#include <sys/syscall.h>

#include <algorithm>

#include "base/text.h"
#include "kernel/cpus.h"
#include "kernel/perf/perf_event.h"
#include "probe/events.h"
#include "probe/kernel_functions.h"

namespace sonde::bpf {

Result<KernelSites> KernelSites::select(std::span<const Probe> include, std::span<const Probe> exclude,
                                        RunningKernel& kernel) {
  KernelSites sites;
  for (uint32_t i = 0; i < include.size(); ++i) TRY(sites.add(include[i], i, kernel));
  for (const Probe& probe : exclude) TRY(sites.remove(probe));
  return sites;
}

Result<void> KernelSites::add(const Probe& probe, uint32_t index, RunningKernel& kernel) {
  if (probe.kind == ProbeKind::syscall) {
    for (const Syscall* call : TRY(match_syscalls(probe.name))) syscalls_[call].push_back(index);
  } else if (probe.kind == ProbeKind::kernel) {
    const KernelSymbols& symbols = *TRY(kernel.symbols());
    const std::vector<const KernelSymbol*> matches = match_kernel_functions(symbols, probe.name);
    if (matches.empty()) return Error{no_kernel_function(symbols, probe.name)};
    for (const KernelSymbol* symbol : matches) {
      KernelFunction& function = functions_[{symbol->module, split_clone_suffix(symbol->name).origin}];
      if (std::ranges::count(function.pieces, symbol) == 0) function.pieces.push_back(symbol);
      if (std::ranges::count(function.probes, index) == 0) function.probes.push_back(index);
      function.named_outright |= !has_wildcard(probe.name);
    }
  } else if (probe.kind == ProbeKind::tracepoint) {
    if (!probe.modifiers.empty())
      return error("{}: a modifier cannot be combined with this filter or scope", probe.text);
    for (const Tracepoint& tracepoint : TRY(match_tracepoints(kernel, probe.scope, probe.name))) {
      // Probes on one tracepoint share a handler, since the kernel refuses to attach a program there twice.
      const std::string name = tracepoint.text();
      const auto shared = std::ranges::find_if(events_, [&](const Event& event) {
        return event.name == name && event.probes.size() < ir::CallPredicates::kMostPredicates;
      });
      if (shared != events_.end()) {
        shared->probes.push_back(index);
      } else {
        events_.push_back({name, tracepoint, {index}});
      }
    }
  } else if (probe.kind == ProbeKind::bare || probe.kind == ProbeKind::pmu) {
    for (const NamedCounters& named : TRY(match_counters(kernel.pmus(), probe))) {
      const Counter& counter = named.counters.front();
      if (counter.kind != CounterKind::software || counter.quantity == Quantity::clock)
        return error(
            "{} is a counter with no single events to show, filter or choose by --comm; `sonde stat` counts "
            "it and `sonde record` samples it, for a command or -p",
            named.name);
      perf_event_attr attributes = attributes_for(counter);
      TRY(apply_counting_modifiers(probe.modifiers, attributes));
      events_.push_back({named.name, attributes, {index}});
    }
  }
  return {};
}

// A name without a prefix excludes both system calls and kernel functions.
Result<void> KernelSites::remove(const Probe& probe) {
  if (probe.kind == ProbeKind::syscall || probe.kind == ProbeKind::bare) {
    const Result<std::vector<const Syscall*>> calls = match_syscalls(probe.name);
    if (!calls && probe.kind == ProbeKind::syscall) return calls.error();
    for (size_t i = 0; calls && i < calls->size(); ++i) syscalls_.erase((*calls)[i]);
  }
  if (probe.kind == ProbeKind::kernel || probe.kind == ProbeKind::bare)
    std::erase_if(functions_, [&](const auto& entry) {
      return glob_matches(probe.name, std::string{entry.first.second});
    });
  return {};
}

uint32_t KernelSites::counters() const {
  size_t total = 0;
  for (const Event& event : events_) total += event.probes.size();
  for (const auto& [call, probes] : syscalls_) total += probes.size();
  for (const auto& [name, function] : functions_) total += function.probes.size() * function.pieces.size();
  return static_cast<uint32_t>(total);
}

Result<void> KernelSites::attach(CallEngine& engine) const {
  TRY(attach_syscalls(engine));
  for (const Event& event : events_) TRY(attach_event(event, engine));
  std::vector<const KernelFunction*> functions;
  for (const auto& [name, function] : functions_) functions.push_back(&function);
  return attach_kernel_functions(functions, engine);
}

// One pair of handlers serves all the calls whose predicates compile to the same code.
Result<void> KernelSites::attach_syscalls(CallEngine& engine) const {
  struct Kind {
    ir::CallPredicates predicates;
    CallHandlers::SyscallCounters counters;
  };
  std::map<std::string, Kind> kinds;
  for (const auto& [chosen, probes] : syscalls_) {
    const Syscall& call = *chosen;
    const std::string spelling = fmt::format("syscall:{}", call.name);
    const ir::PredicateSet::Binding binding = engine.predicates().bind(
        probes, [&] { return engine.signatures().of(call); }, true, {ir::SiteKind::syscall, spelling});
    Function function{std::string{call.name}, "[syscall]", std::string{call.name}};
    function.spelling = spelling;
    const std::optional<uint32_t> counter =
        binding.probes.empty() ? std::nullopt : engine.add_counters(std::move(function), binding);
    if (counter)
      kinds.try_emplace(TRY(fingerprint_of(binding.predicates)), Kind{binding.predicates})
          .first->second.counters[call.number] = CallHandlers::site_number(*counter, binding.predicates) + 1;
  }
  const CallHandlers handlers = engine.handlers();
  for (const auto& [fingerprint, kind] : kinds) {
    const bool sees_exec = kind.counters.contains(SYS_execve) || kind.counters.contains(SYS_execveat);
    for (const bool on_return : {false, true}) {
      if (on_return && !handlers.follows(kind.predicates)) continue;
      TRY(engine.attach(
          {TRY(handlers.for_syscalls(kind.predicates, kind.counters, on_return)), on_return, sees_exec}));
    }
  }
  return {};
}

Result<void> KernelSites::attach_event(const Event& event, CallEngine& engine) const {
  const Tracepoint* tracepoint = std::get_if<Tracepoint>(&event.source);
  const Signature signature = tracepoint != nullptr ? TRY(engine.signatures().of(*tracepoint)) : Signature{};
  const ir::PredicateSet::Binding binding =
      engine.predicates().bind(event.probes, [&]() -> const Signature& { return signature; }, false,
                               {ir::SiteKind::tracepoint, event.name});
  Function function{event.name, "[event]", event.name};
  function.untimed_reason = "it is an event, which has no duration";
  function.spelling = event.name;
  const std::optional<uint32_t> counter =
      binding.probes.empty() ? std::nullopt : engine.add_counters(std::move(function), binding);
  if (!counter) return {};
  const Loaded& handler = *TRY(engine.load(TRY(engine.handlers().for_event(binding.predicates)),
                                           tracepoint != nullptr ? Hook::tracepoint : Hook::perf_event));
  const uint64_t number = CallHandlers::site_number(*counter, binding.predicates);
  const Result<void> attached =
      tracepoint != nullptr
          ? engine.attachments().to_tracepoint(
                handler, TRY(TRY(engine.kernel().tracefs())->id_of(*tracepoint)), number)
          : engine.attachments().to_perf_event(handler, std::get<perf_event_attr>(event.source),
                                               TRY(online_cpus()), number);
  if (!attached && is_denial(attached.error().os_code))
    return error("{}: {}", event.name, attached.error().message);
  if (!attached)
    engine.withdraw(*counter,
                    "BPF cannot read such an event; a named probe takes only filters that compare its fields "
                    "with constants");
  return {};
}

}  // namespace sonde::bpf
