#include "engine/bpf/calls/program_sites.h"

#include <algorithm>

#include "base/text.h"
#include "engine/bpf/calls/site_number.h"
#include "engine/bpf/cheap_entries.h"

namespace sonde::bpf {
namespace {

// A handler first enters a call, and then leaves it or loops, so one site of a function can do both.
std::optional<uint64_t> join_with_entry(uint64_t entry, uint64_t other) {
  using site_field::kCounter;
  using site_field::kEnters;
  if (kCounter.unpack(entry) != kCounter.unpack(other) || kEnters.unpack(other) != 0) return std::nullopt;
  return other | kEnters.pack(1);
}

// The meter counts hits of these sites apart, since they cost so much more.
void mark_stepped_sites(const ElfFile& elf, UprobeBatch& batch) {
  for (ProgramSite& site : batch.sites) {
    const bool is_done_by_handler = site.is_plain_return && batch.handler->can_return();
    if (!is_done_by_handler && !is_emulated(elf, elf.address_of(site.offset).value_or(0)))
      site.number |= site_field::kIsStepped.pack(1);
  }
}

}  // namespace

const DebugInfo* ProgramSites::debug_info() {
  if (!debug_info_) debug_info_ = DebugInfo::read(*code_, root_);
  return debug_info_->get();
}

Result<std::vector<uint32_t>> ProgramSites::add_functions(std::span<const SelectedUnit> selected,
                                                          const IsPatched& is_patched) {
  is_hooked_ = is_patched != nullptr;
  std::vector<uint32_t> taken;
  // The hook planner passes on only functions that it has seen called.
  for (std::vector<const SelectedUnit*>& pieces : group_functions(*code_, selected, is_patched != nullptr)) {
    // The probes of a whole function follow a call into its .part, which then cannot have probes of its own.
    if (!std::ranges::all_of(pieces, &SelectedUnit::is_counted_inline))
      std::erase_if(pieces, [](const SelectedUnit* piece) { return piece->is_counted_inline; });
    if (!TRY(add_function(pieces, is_patched))) continue;
    for (const SelectedUnit* piece : pieces) taken.push_back(piece->unit);
  }
  for (const SelectedUnit& choice : selected) TRY(add_inlined_copies(choice));
  return taken;
}

Result<void> ProgramSites::add_inlined_copies(const SelectedUnit& choice) {
  if (choice.inlined_entries.empty()) return {};
  Function function{function_name(choice.symbol),
                    label_,
                    std::string{split_clone_suffix(choice.symbol).origin},
                    code_->elf().path(),
                    code_->units()[choice.unit].start,
                    engine_.options().times ? "it is inlined" : ""};
  function.piece = Function::Piece::inlined_heads;
  const ir::PredicateSet::Binding binding = engine_.predicates().bind(
      choice.probes, [] { return Signature{}; }, false, {ir::SiteKind::program_function, function.name, {}});
  for (const uint64_t entry : choice.inlined_entries) {
    if (!can_probe_at(*code_, entry)) {
      engine_.skip(function, fmt::format("the kernel cannot probe its inlined copy at {:#x}", entry));
    } else if (const std::optional<uint32_t> counter = engine_.add_counters(function, binding)) {
      TRY(add_site(binding.predicates, {false, false}, *counter, {entry, 1, nullptr, true}));
    }
  }
  return {};
}

Result<bool> ProgramSites::add_function(std::span<const SelectedUnit* const> pieces,
                                        const IsPatched& is_patched) {
  const SelectedUnit& first = *pieces.front();
  std::vector<const CodeUnit*> entries;
  for (const SelectedUnit* piece : pieces) entries.push_back(&code_->units()[piece->unit]);
  const std::string name =
      first.symbol.empty() ? unit_name({label_}, *entries.front()) : function_name(first.symbol);
  const bool wants_exits = !is_patched && (engine_.options().paths || engine_.options().traces() ||
                                           engine_.predicates().needs_return(first.probes));
  FunctionPoints found = find_points(*code_, entries, wants_exits);
  if (is_patched)
    found.untimed_reason = "it cannot be hooked, so a kernel probe counts it, at a microsecond or so a call";
  Function function{name,
                    label_,
                    std::string{split_clone_suffix(first.symbol).origin},
                    code_->elf().path(),
                    entries.front()->start,
                    engine_.options().times ? found.untimed_reason : ""};
  if (first.is_counted_inline) function.piece = Function::Piece::tail;
  if (is_patched &&
      (!found.refusal.empty() || std::ranges::any_of(found.points, [&](const ProbePoint& point) {
        return is_patched(point.address, point.address + point.size);
      })))
    return false;
  if (!found.refusal.empty()) {
    engine_.skip(function, found.refusal);
    return false;
  }

  // Each clone has parameters of its own, and the same predicates must bind to every clone.
  const bool can_return = found.untimed_reason.empty();
  std::map<const CodeUnit*, ir::PredicateSet::Binding> binding;
  for (const CodeUnit* entry : entries) {
    const auto signature = [&] {
      return signature_at_entry(*code_, debug_info(), *entry, *entry_address(*code_, *entry));
    };
    binding.emplace(entry, engine_.predicates().bind(first.probes, signature, can_return,
                                                     {ir::SiteKind::program_function, name,
                                                      fmt::format("user:{}:", short_name(label_))}));
    if (binding.at(entry).probes.empty() || binding.at(entry).probes != binding.at(entries.front()).probes)
      return false;
  }
  const std::optional<uint32_t> counter =
      engine_.add_counters(std::move(function), binding.at(entries.front()));
  for (size_t i = 0; counter && i < found.points.size(); ++i)
    TRY(add_site(binding.at(found.points[i].unit).predicates, {wants_exits && can_return, found.on_goroutine},
                 *counter, found.points[i]));
  return counter.has_value();
}

Result<void> ProgramSites::add_markers(std::span<const SelectedMarker> markers) {
  std::map<std::string, std::map<uint64_t, SelectedMarker>> by_name;
  for (const SelectedMarker& one : markers) by_name[one.name()][one.marker.address] = one;
  for (const auto& [name, places] : by_name) {
    Function function{name,
                      label_,
                      name,
                      code_->elf().path(),
                      places.begin()->first,
                      engine_.options().times ? "it is a marker, which has no duration" : ""};
    function.spelling = fmt::format("usdt:{}:{}", short_name(label_), name);
    std::map<std::vector<uint32_t>, std::optional<uint32_t>> counters;
    for (const auto& [address, place] : places) {
      const Marker& marker = place.marker;
      const ir::PredicateSet::Binding binding = engine_.predicates().bind(
          place.probes, [&] { return signature_of(marker); }, false,
          {ir::SiteKind::marker, name, fmt::format("usdt:{}:", short_name(label_))});
      if (binding.probes.empty()) continue;
      if (!counters.contains(binding.probes))
        counters[binding.probes] = engine_.add_counters(function, binding);
      if (const std::optional<uint32_t> counter = counters[binding.probes])
        TRY(add_site(binding.predicates, {false, false}, *counter, {address, 1, nullptr, true},
                     marker.semaphore));
    }
  }
  return {};
}

Result<void> ProgramSites::add_site(const ir::CallPredicates& predicates, CallHandlers::ProgramKind kind,
                                    uint32_t counter, const ProbePoint& point, uint64_t semaphore) {
  if (!engine_.handlers().follows(predicates)) kind = {false, false};
  const std::string key =
      fmt::format("{}{}{}", kind.is_followed, kind.on_goroutine, TRY(fingerprint_of(predicates)));
  const ElfFile& elf = code_->elf();
  kinds_.try_emplace(key, Kind{predicates, kind})
      .first->second.sites.push_back({elf.file_offset_of(point.address).value_or(0),
                                      semaphore != 0 ? elf.file_offset_of(semaphore).value_or(0) : 0,
                                      CallHandlers::site_number(counter, predicates, point),
                                      point.is_plain_return, point.is_plain_entry()});
  return {};
}

Result<std::vector<UprobeBatch>> ProgramSites::load() {
  Attachments& attachments = engine_.attachments();
  const auto withdraw = [&engine = engine_](const ProgramSite& site, int code) {
    engine.withdraw(static_cast<uint32_t>(site_field::kCounter.unpack(site.number)),
                    describe_os_error(code, "the kernel refuses one of its instructions").message);
  };
  std::vector<UprobeBatch> batches;
  for (const auto& [key, kind] : kinds_) {
    const Loaded* handler = TRY(engine_.load(
        TRY(engine_.handlers().for_program(kind.predicates, kind.program_kind)),
        attachments.hook_for_programs(), {}, attachments.returns_for(kind.sites, engine_.kernel())));
    batches.push_back({handler, kind.sites, withdraw});
  }
  // Of a hooked object, only the functions that have no hook are known here, so a jump into one could be
  // missed.
  if (!is_hooked_) move_entries_to_emulated_instructions(*code_, batches, join_with_entry);
  for (UprobeBatch& batch : batches) mark_stepped_sites(code_->elf(), batch);
  return batches;
}

}  // namespace sonde::bpf
