// Attaches handlers to kernel functions: by trampolines if there are few, and otherwise by kprobes.
#include <algorithm>

#include "engine/bpf/kernel_probing.h"
#include "engine/script/probes.h"

namespace sonde::script {
namespace {

using bpf::Hook;
using ir::Input;
using ir::Int;

constexpr const char* kNoProbe = "the kernel lets no probe be put there";

}  // namespace

// If this fails, the caller falls back on a kprobe and ignores the error.
Result<void> Probes::load_trampoline(std::span<const HandlerSite> uses, bool at_return) {
  Writer writer{*this};
  writer.check_task();
  bool reads_arguments = false;
  for (const HandlerSite use : uses) {
    for (const Node* node : program_.handlers[use.handler].nodes) {
      if (node->kind != Node::Kind::context || node->as<Context>() != Context::machine_register) continue;
      if (!argument_position(static_cast<uint64_t>(node->number))) return Error{};
      reads_arguments = true;
    }
    writer.add(use.handler, use.site);
  }
  const bpf::Trampoline trampoline =
      TRY(bpf::Trampoline::find(env_.kernel, *site_of(uses.front()).symbol, reads_arguments));
  const Hook hook = at_return ? Hook::function_exit : Hook::function_entry;
  const bpf::Loaded& loaded = *TRY(verify(writer, hook, trampoline.function()));
  return attaches_ ? attachments_.to_typed_function(loaded, hook, 0) : Result<void>{};
}

Result<void> Probes::load_kernel_functions(std::span<const HandlerSite> uses, bool at_return) {
  std::map<const KernelSymbol*, std::vector<HandlerSite>> places;
  for (const HandlerSite use : uses) places[site_of(use).symbol].push_back(use);
  const bool are_few = places.size() <= bpf::kMostTrampolines;
  bpf::TraceableFunctions traceable;
  if (!are_few) traceable.read(env_.kernel);
  struct Group {
    std::vector<SiteMap> site_maps;
    std::vector<bpf::KernelSite> sites;
    std::vector<HandlerSite> firsts;
  };
  std::map<std::vector<uint32_t>, Group> groups;
  size_t count = 0;
  for (const auto& [symbol, here] : places) {
    const Site& site = site_of(here.front());
    if (!site.is_named_outright &&
        (bpf::is_part_of_tracing(site.function) || !traceable.allows(symbol->name))) {
      TRY(refused(here.front(), kNoProbe));
    } else if (!are_few || !load_trampoline(here, at_return)) {
      Group& group = groups[handlers_of(here)];
      add_place(group.site_maps, here);
      group.sites.push_back({symbol->address, group.sites.size()});
      group.firsts.push_back(here.front());
      ++count;
    }
  }
  if (count != 0) TRY(check_kernel_probes(count, env_.kernel, attachments_));
  for (const auto& [handlers, group] : groups) {
    Writer writer{*this};
    writer.check_task();
    const Int place = group.sites.size() == 1 ? 0 : writer.builder.input(Input::site);
    for (const SiteMap& site_map : group.site_maps) writer.add(site_map, place);
    const bpf::Loaded& loaded = *TRY(verify(writer, attachments_.hook_for_kernel_functions()));
    if (!attaches_) continue;
    const Result<bpf::Refusals> refusals = attachments_.to_kernel_functions(loaded, group.sites, at_return);
    if (!refusals) return error_at(program_.handlers[handlers.front()].at, "{}", refusals.error().message);
    for (const auto& [index, code] : *refusals) TRY(refused(group.firsts[index], kNoProbe));
  }
  return {};
}

}  // namespace sonde::script
