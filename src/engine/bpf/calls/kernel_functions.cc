// Attaches to kernel functions. A few functions get trampolines, which cost the least at each hit but the
// most to attach. Many get one multi-kprobe link where the kernel has those, and otherwise a kprobe each.
#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "base/text.h"
#include "engine/bpf/calls/kernel_sites.h"
#include "engine/bpf/kernel_probing.h"

namespace sonde::bpf {
namespace {

using KernelFunction = KernelSites::KernelFunction;

struct Site {
  const KernelSymbol* symbol;
  uint64_t number;
};

// The sites that share a handler.
struct SiteGroup {
  ir::CallPredicates predicates;
  std::vector<Site> sites;
};

class Attacher {
 public:
  explicit Attacher(CallEngine& engine) : engine_(engine), handlers_(engine.handlers()) {}

  Result<void> attach(std::span<const KernelFunction* const> functions) {
    const bool few = functions.size() <= kMostTrampolines;
    if (!few) traceable_.read(engine_.kernel());
    for (const KernelFunction* function : functions) TRY(add(*function));
    size_t sites = 0;
    for (auto& [fingerprint, group] : groups_) {
      const ir::CallPredicates& predicates = group.predicates;
      if (few)
        std::erase_if(group.sites, [&](const Site& site) {
          return static_cast<bool>(attach_trampolines(predicates, site));
        });
      sites += group.sites.size();
    }
    if (sites == 0) return {};
    TRY(check_kernel_probes(sites, engine_.kernel(), engine_.attachments()));
    for (const auto& [fingerprint, group] : groups_) TRY(attach_probes(group));
    return {};
  }

 private:
  // Leaves out a function's .part clones: a call reaches them through the head, unless a caller has inlined
  // that.
  std::vector<const KernelSymbol*> entries_of(const KernelFunction& function, const std::string& name) {
    std::vector<const KernelSymbol*> entries = function.pieces;
    const auto is_tail = [](const KernelSymbol* piece) {
      return split_clone_suffix(piece->name).piece == Piece::part;
    };
    if (function.named_outright && std::ranges::any_of(entries, is_tail))
      engine_.note(fmt::format(
          "the compiler has split {}, so calls from where its head was inlined may be missed", name));
    if (!std::ranges::all_of(entries, is_tail)) std::erase_if(entries, is_tail);
    return entries;
  }

  Result<void> add(const KernelFunction& function) {
    const KernelSymbol& first = *function.pieces.front();
    const std::string name{split_clone_suffix(first.name).origin};
    Function described{name, fmt::format("[{}]", first.module.empty() ? "kernel" : first.module), name};
    described.spelling = "kernel:" + name;
    if (!function.named_outright && is_part_of_tracing(name)) {
      engine_.skip(described,
                   "probes run through it, or it runs where they must not; name it outright to try");
      return {};
    }
    std::optional<uint32_t> counter;
    std::vector<uint32_t> counted_for;
    for (const KernelSymbol* entry : entries_of(function, name)) {
      // One function may have several names.
      if (entry->address != 0 && !addresses_.insert(entry->address).second) continue;
      if (!traceable_.allows(entry->name)) {
        engine_.skip({std::string{entry->name}, described.object}, "the kernel lets no probe be put there");
        continue;
      }
      const ir::PredicateSet::Binding binding =
          engine_.predicates().bind(function.probes, [&] { return engine_.signatures().of(*entry); }, true,
                                    {ir::SiteKind::kernel_function, entry->name, "kernel:"});
      if (binding.probes.empty()) continue;
      if (!counter || binding.probes != counted_for) counter = engine_.add_counters(described, binding);
      counted_for = binding.probes;
      if (counter)
        groups_.try_emplace(TRY(fingerprint_of(binding.predicates)), SiteGroup{binding.predicates})
            .first->second.sites.push_back({entry, CallHandlers::site_number(*counter, binding.predicates)});
    }
    return {};
  }

  Result<void> attach_trampolines(const ir::CallPredicates& predicates, const Site& site) {
    const Trampoline trampoline = TRY(Trampoline::find(
        engine_.kernel(), *site.symbol, !predicates.is_trivial() || predicates.capture() != nullptr));
    Attachments& attachments = engine_.attachments();
    const size_t mark = attachments.size();
    for (const Hook hook : {Hook::function_entry, Hook::function_exit}) {
      if (hook == Hook::function_exit && !handlers_.follows(predicates)) break;
      const ir::Program program = TRY(handlers_.for_kernel_function(predicates, hook == Hook::function_exit));
      const Result<const Loaded*> handler = engine_.load(program, hook, trampoline.function());
      if (handler && attachments.to_typed_function(**handler, hook, site.number)) continue;
      attachments.drop_since(mark);
      return Error{};
    }
    return {};
  }

  Result<void> attach_probes(const SiteGroup& group) {
    std::vector<KernelSite> sites;
    sites.reserve(group.sites.size());
    for (const Site& site : group.sites) sites.push_back({site.symbol->address, site.number});
    // Returns are attached first, because an entry whose return cannot be probed would leave its frame open.
    for (const bool on_return : {true, false}) {
      if (sites.empty() || (on_return && !handlers_.follows(group.predicates))) continue;
      const Loaded& handler =
          *TRY(engine_.load(TRY(handlers_.for_kernel_function(group.predicates, on_return)),
                            engine_.attachments().hook_for_kernel_functions()));
      const Refusals refusals = TRY(engine_.attachments().to_kernel_functions(handler, sites, on_return));
      std::vector<KernelSite> taken;
      for (size_t i = 0; i < sites.size(); ++i) {
        if (refusals.contains(i)) {
          engine_.withdraw(static_cast<uint32_t>(sites[i].number), "the kernel lets no probe be put there");
        } else {
          taken.push_back(sites[i]);
        }
      }
      sites = std::move(taken);
    }
    return {};
  }

  CallEngine& engine_;
  const CallHandlers handlers_;
  TraceableFunctions traceable_;
  absl::flat_hash_set<uint64_t> addresses_;
  std::map<std::string, SiteGroup> groups_;
};

}  // namespace

Result<void> attach_kernel_functions(std::span<const KernelFunction* const> functions, CallEngine& engine) {
  return Attacher{engine}.attach(functions);
}

}  // namespace sonde::bpf
