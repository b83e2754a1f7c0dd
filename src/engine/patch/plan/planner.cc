#include "engine/patch/plan/planner.h"

#include <absl/container/flat_hash_set.h>
#include <malloc.h>

#include <algorithm>

#include "engine/patch/plan/handlers.h"
#include "engine/patch/plan/hazards.h"
#include "engine/patch/plan/object_facts.h"
#include "engine/patch/plan/services.h"
#include "engine/patch/plan/stubs.h"
#include "engine/patch/plan/unpatched_code.h"
#include "port/machine.h"
#include "probe/signatures.h"
#include "symbols/binaries.h"
#include "symbols/code/go_prologue.h"
#include "symbols/code/linkage.h"
#include "symbols/elf/elf_pages.h"
#include "symbols/elf/runtimes.h"

namespace sonde::patch {
namespace {

// The stages are: select the functions, scan the code, make a Hook for each, choose the windows, number the
// functions whose hooks survive, and write the image.
class Planner {
 public:
  Planner(const ObjectCode& code, const ObjectNames& names, const PlanRequest& request)
      : code_(code), names_(names), request_(request), selector_(request.selector), mode_(request.mode) {
    plan_.label = names.label;
    plan_.path = code.elf().path();
    const std::vector<std::string_view> sonames = code.elf().dynamic_strings(DT_SONAME);
    if (!sonames.empty()) soname_ = sonames.front();
  }

  ObjectPlan plan() {
    release_memory();
    std::vector<SelectedUnit> selected = selector_.select(names_, code_);
    std::string refusal = object_refusal(code_, counts_go());
    if (refusal.empty() && is_go(code_.elf())) refusal = read_go_code();
    if (is_loader(soname_)) refusal = "it is the loader, which runs before threads have their storage";
    if (!refusal.empty() && !selected.empty()) {
      plan_.refusal = refusal;
      for (const SelectedUnit& choice : std::exchange(selected, {})) {
        if (!managed_runtime(code_).empty()) leave_to_kernel(choice);
        skip(code_.units()[choice.unit], choice.symbol, refusal);
      }
    }
    const std::vector<SelectedMarker> markers = selector_.select_markers(names_, code_.elf());
    const std::span<const ScriptPlace> places =
        request_.script ? request_.script->places_in(code_.elf().id()) : std::span<const ScriptPlace>{};
    const Services offered = find_services(code_, request_.is_executable, mode_, request_.is_injected);
    const std::map<uint32_t, agent::Service>& services = offered.by_unit;
    has_unknown_unwinder_ = offered.has_unknown_unwinder;
    std::vector<uint32_t> wanted;
    wanted.reserve(selected.size() + services.size());
    for (const SelectedUnit& choice : selected) wanted.push_back(choice.unit);
    for (const auto& [unit, service] : services) {
      if (!std::ranges::binary_search(selected, unit, {}, &SelectedUnit::unit)) wanted.push_back(unit);
    }
    std::vector<WatchedInstruction> watched;
    if (refusal.empty() && !offered.is_system_library)
      watched = find_watched_instructions(code_, mode_, offered.is_static_program, go_);
    if (refusal.empty())
      std::ranges::copy(find_ends_of_backtraces(code_, offered), std::back_inserter(watched));
    if (request_.reads_memory) add_calls_for_handlers(watched, refusal.empty() || is_loader(soname_));
    std::vector<uint32_t> watched_units;
    watched_units.reserve(watched.size());
    for (const WatchedInstruction& each : watched) watched_units.push_back(each.unit);
    const auto add_unit_at = [&](uint64_t address, std::vector<uint32_t>& units) {
      if (const CodeUnit* unit = code_.unit_at(address)) units.push_back(code_.index_of(*unit));
    };
    for (const SelectedUnit& choice : selected) {
      for (const uint64_t entry : choice.inlined_entries) add_unit_at(entry, watched_units);
    }
    for (const SelectedMarker& choice : markers) add_unit_at(choice.marker.address, watched_units);
    for (const ScriptPlace& place : places) {
      if (!place.is_linkage_entry) add_unit_at(place.address, place.is_entry ? wanted : watched_units);
    }
    auto owned_scan = std::make_unique<const CodeScan>(code_, wanted, watched_units);
    const CodeScan& scan = *owned_scan;
    release_memory();

    const auto add_hooks = [&](ir::PredicateSet* predicates) {
      predicates_ = predicates;
      hooks_.reserve(wanted.size());
      candidates_.reserve(selected.size());
      for (const SelectedUnit& choice : selected) {
        add_function(choice, scan);
        add_inlined_copies(choice);
      }
      for (const SelectedMarker& choice : markers) add_marker(choice, refusal);
      for (size_t i = 0; i < places.size(); ++i) add_script_place(places[i], i, refusal, scan);
      for (const auto& [unit, service] : services) add_service(code_.units()[unit], service, scan);
      if (request_.is_executable && code_.stripped() && refusal.empty() && !offered.is_static_program)
        add_imports(scan);
      if (predicates != nullptr) number_binary();
      predicates_ = nullptr;
    };
    if (request_.with_predicates) {
      request_.with_predicates([&](ir::PredicateSet& predicates) { add_hooks(&predicates); });
    } else {
      add_hooks(nullptr);
    }
    std::vector<bool> hookable(code_.units().size());
    for (const Hook& hook : hooks_) {
      if (hook.refusal.empty() && hook.unit != nullptr) hookable[code_.index_of(*hook.unit)] = true;
    }
    release_memory();
    Windows windows = choose_windows(code_, scan, go_, hooks_, watched, request_.changed_code);
    if (go_.resumption().end != 0 && !windows.watched.contains(go_.resumption().start))
      refuse_go_hooks(windows);
    release_memory();
    note_outcomes_of_points();
    number_functions(selected, hookable);
    mark_overloads();
    release_memory();
    plan_.findings = selector_.findings();
    plan_.image = build_image(std::move(owned_scan), std::move(windows));
    return std::move(plan_);
  }

 private:
  // Called between the stages, whose leftovers would add up to a gigabyte for a large object.
  void release_memory() const {
    constexpr size_t kLargeObject = 16 << 20;
    if (code_.elf().contents().size() < kLargeObject) return;
    release_pages(code_.elf());
    ::malloc_trim(0);
  }

  bool counts_go() const {
    return request_.is_injected && can_count_go(mode_, static_cast<bool>(request_.with_predicates));
  }

  // Returns why the Go functions cannot be hooked, if they cannot.
  std::string read_go_code() {
    Result<GoCode> go = GoCode::read(code_.elf());
    if (!go) return go.error().message;
    go_ = go.take();
    return {};
  }

  // Any window could hold the place at which a goroutine has been preempted, so none is made.
  void refuse_go_hooks(Windows& windows) {
    windows = {};
    plan_.refusal = "its runtime resumes goroutines in a way that sonde does not know";
    for (Hook& hook : hooks_) hook.refusal = plan_.refusal;
  }

  void add_calls_for_handlers(std::vector<WatchedInstruction>& watched, bool may_patch) {
    for (const WatchedInstruction& call : find_calls_for_handlers(code_)) {
      const bool can_watch = may_patch && !go_.contains(call.address) &&
                             std::ranges::none_of(code_.units()[call.unit].symbols, is_managed_function);
      if (can_watch) watched.push_back(call);
      hides_memory_calls_ |= !can_watch;
    }
  }

  bool may_probe_in_kernel(const SelectedUnit& choice) const {
    if (request_.kernel_probes != KernelProbes::sparing) return request_.kernel_probes == KernelProbes::all;
    return !plan_.refusal.empty() || selector_.names_without_wildcard(choice.probes);
  }

  // Call it just before skip(), whose index it records.
  void leave_to_kernel(const SelectedUnit& choice) {
    if (!may_probe_in_kernel(choice)) return;
    plan_.unpatched.push_back({code_.units()[choice.unit].start, std::string{choice.symbol}, choice.probes,
                               static_cast<uint32_t>(plan_.skipped.size())});
  }

  // Gives the object the number by which records of stacks name it, if the run takes stacks.
  void number_binary() {
    Binaries* binaries = predicates_->record_options().binaries;
    if (binaries == nullptr) return;
    Result<ElfFile> copy = reopen(code_.elf());
    binary_ = copy ? binaries->add(copy.take()) : 0;
  }

  // Keeps the function's probes whose predicates fit its signature, and adds its handler. False if none fits.
  bool bind_predicates(PlannedFunction& function, const std::function<Signature()>& signature) {
    if (predicates_ == nullptr) return true;
    std::string name = function.is_marker ? function.symbol : function_name(function.symbol);
    if (name.empty()) name = fmt::format("{}+{:#x}", names_.label, function.address);
    const ir::PredicateSet::Binding binding = predicates_->bind(
        function.probes, signature, function.untimed_reason.empty(),
        {function.is_marker ? ir::SiteKind::marker : ir::SiteKind::program_function, name,
         fmt::format("{}:{}:", function.is_marker ? "usdt" : "user",
                     short_name(function.library.empty() ? names_.label : function.library))});
    function.probes = binding.probes;
    if (binding.predicates.is_trivial() && binding.predicates.capture() == nullptr)
      return !binding.probes.empty();
    const Result<size_t> handler =
        handlers_.add(binding.predicates, predicates_->counts_apart(binding.predicates),
                      predicates_->record_options().counts_stacks,
                      function.is_marker ? std::optional{function.address} : std::nullopt);
    if (!handler) plan_.skipped.push_back({name, names_.label, handler.error().message});
    if (handler) function.handler = *handler;
    return static_cast<bool>(handler);
  }

  void skip(const CodeUnit& unit, std::string_view symbol, std::string_view reason) {
    // A clone keeps its suffix here: the function's other pieces may well be hooked.
    const std::string_view own =
        unit.symbols.empty() || code_.index_of(unit) == unit.family ? symbol : unit.symbols.front();
    const std::string_view origin = split_clone_suffix(own).origin;
    const std::string name = own.empty()
                                 ? unit_name(names_, unit)
                                 : demangle(origin, Parameters::omit).append(own.substr(origin.size()));
    plan_.skipped.push_back({name, names_.label, std::string{reason}});
  }

  // Until number_functions(), a hook's function is an index into candidates_.
  void add_hook(Hook hook, PlannedFunction function) {
    hook.treatment = function.untimed_reason.empty() ? Treatment::follow : Treatment::note;
    hook.may_throttle = hook.treatment == Treatment::follow && !function.handler &&
                        !selector_.names_without_wildcard(function.probes);
    hook.may_throttle |= hook.go_counted_at != 0;
    hook.function = static_cast<uint32_t>(candidates_.size());
    hook.handler = function.handler;
    hooks_.push_back(hook);
    candidates_.push_back(std::move(function));
  }

  void add_function(const SelectedUnit& choice, const CodeScan& scan) {
    const CodeUnit& unit = code_.units()[choice.unit];
    const UnitFacts& facts = scan.facts(unit);
    if (is_fragment(unit, facts)) return;
    Hook hook;
    hook.address = unit.start;
    hook.unit = &unit;
    hook.keep_flags = facts.reads_flags_at_entry;
    if (!is_own_name(code_, unit, choice.symbol)) hook.ifunc = choice.symbol;
    hook.refusal = entry_refusal(unit, scan);
    PlannedFunction function{
        std::string{choice.symbol}, unit.start, {}, untimed_reason(unit, facts), choice.probes};
    if (has_unknown_unwinder_) function.untimed_reason = kHasUnknownUnwinder;
    if (go_.contains(unit.start)) {
      hook.go_counted_at = past_go_stack_check(code_, unit);
      if (hook.refusal.empty()) hook.refusal = go_.entry_refusal(unit);
      hook.keep_flags = false;
      function.untimed_reason = {};
    }
    if (choice.is_counted_inline) function.piece = Function::Piece::tail;
    const auto signature = [&] {
      if (!debug_info_) debug_info_ = DebugInfo::read(code_, request_.root);
      return signature_at_entry(code_, debug_info_->get(), unit, unit.start);
    };
    if (bind_predicates(function, signature)) add_hook(hook, std::move(function));
  }

  void add_inlined_copies(const SelectedUnit& choice) {
    for (const uint64_t entry : choice.inlined_entries) {
      Hook hook;
      hook.address = entry;
      hook.is_within = true;
      if (go_.contains(entry)) hook.refusal = "it is inlined in Go";
      add_hook(hook, {std::string{split_clone_suffix(choice.symbol).origin},
                      code_.units()[choice.unit].start,
                      {},
                      kIsInlined,
                      choice.probes,
                      Function::Piece::inlined_heads});
    }
  }

  // Returns a hook that runs just before the instruction at this address.
  Hook hook_within(uint64_t address, std::string_view object_refusal) const {
    const CodeUnit* unit = code_.unit_at(address);
    Hook hook{.address = address, .is_within = true, .refusal = object_refusal};
    if (unit == nullptr) {
      hook.refusal = "it lies in no function that sonde knows";
    } else if (go_.contains(address) || std::ranges::any_of(unit->symbols, is_managed_function)) {
      hook.refusal = "it belongs to a runtime that walks its own stacks";
    }
    return hook;
  }

  // Each of a marker's places is a piece of it.
  void add_marker(const SelectedMarker& choice, std::string_view object_refusal) {
    const Marker& marker = choice.marker;
    PlannedFunction function{choice.name(), marker.address, {},
                             kIsMarker,     choice.probes,  Function::Piece::inlined_heads};
    function.is_marker = true;
    if (!bind_predicates(function, [&] { return signature_of(marker); })) return;
    points_.push_back({hooks_.size(), marker.semaphore});
    add_hook(hook_within(marker.address, object_refusal), std::move(function));
  }

  void add_script_place(const ScriptPlace& place, size_t index, std::string_view object_refusal,
                        const CodeScan& scan) {
    Hook hook = hook_within(place.address, object_refusal);
    std::string_view untimed;
    if (place.is_linkage_entry) {
      hook = {.address = place.address, .refusal = object_refusal};
      untimed = untimed_reason(place.function);
    } else if (const CodeUnit* unit = code_.unit_at(place.address); place.is_entry && hook.refusal.empty()) {
      hook = {.address = unit->start, .unit = unit, .refusal = entry_refusal(*unit, scan)};
      hook.keep_flags = scan.facts(*unit).reads_flags_at_entry;
      if (!is_own_name(code_, *unit, place.function) && names_ifunc(place.function))
        hook.ifunc = place.function;
      untimed = has_unknown_unwinder_ ? kHasUnknownUnwinder : untimed_reason(*unit, scan.facts(*unit));
    }
    if (!untimed.empty() && !place.leaving.empty())
      plan_.refused_places.push_back({index, true, std::string{untimed}});
    hook.treatment = place.leaving.empty() ? Treatment::script : Treatment::follow;
    if (!untimed.empty()) hook.treatment = Treatment::note;
    hook.function = static_cast<uint32_t>(candidates_.size());
    candidates_.push_back(
        {.address = place.address, .handler = handlers_.add(*request_.script, place, untimed.empty())});
    hook.handler = candidates_.back().handler;
    points_.push_back({hooks_.size(), place.semaphore, index});
    hooks_.push_back(hook);
  }

  bool names_ifunc(std::string_view name) {
    if (!ifuncs_) {
      ifuncs_.emplace();
      for (const Symbol& symbol : code_.symbols()) {
        if (symbol.type == STT_GNU_IFUNC) ifuncs_->insert(symbol.name);
      }
    }
    return ifuncs_->contains(name);
  }

  bool is_writable(uint64_t address) const {
    return std::ranges::any_of(code_.elf().segments(), [&](const Segment& segment) {
      return (segment.flags & PF_W) != 0 && address - segment.address < segment.size;
    });
  }

  // Once the windows are chosen, this finds the semaphores to raise, and reports what could not be hooked.
  void note_outcomes_of_points() {
    for (const auto& [index, semaphore, place] : points_) {
      const Hook& hook = hooks_[index];
      const PlannedFunction& function = candidates_[hook.function];
      if (hook.refusal.empty()) {
        if (semaphore != 0 && is_writable(semaphore)) semaphores_.insert(semaphore);
      } else if (place) {
        plan_.refused_places.push_back({*place, false, std::string{hook.refusal}});
      } else {
        if (request_.kernel_probes != KernelProbes::none)
          plan_.unpatched.push_back({hook.address, function.symbol, function.probes,
                                     static_cast<uint32_t>(plan_.skipped.size()), true});
        plan_.skipped.push_back({function.symbol, names_.label, std::string{hook.refusal}});
      }
    }
  }

  void add_service(const CodeUnit& unit, agent::Service service, const CodeScan& scan) {
    auto hook = std::ranges::find(hooks_, &unit, &Hook::unit);
    if (hook == hooks_.end()) {
      hook = hooks_.emplace(hook);
      hook->address = unit.start;
      hook->unit = &unit;
      hook->refusal = entry_refusal(unit, scan);
    }
    hook->service = service;
  }

  void add_imports(const CodeScan& scan) {
    absl::flat_hash_map<uint64_t, uint64_t> entries;
    for (const LinkageEntry& entry : linkage_entries(code_.elf())) entries[entry.slot] = entry.address;
    absl::flat_hash_set<uint64_t> called_directly;
    for (const Branch& branch : scan.slot_branches()) called_directly.insert(branch.to);
    for (const Import& import : code_.elf().imports()) {
      const auto entry = entries.find(import.slot);
      const bool direct = called_directly.contains(import.slot);
      // __libc_start_main is no call of the program's own, and would head every path.
      if ((entry == entries.end() && !direct) || import.name == "__libc_start_main") continue;
      const std::vector<uint32_t> probes = selector_.select_import(names_, import);
      if (probes.empty()) continue;
      PlannedFunction function{std::string{import.name}, 0, std::string{import.library},
                               untimed_reason(import.name), probes};
      if (!bind_predicates(function, [&] {
            return untyped_signature(
                fmt::format("only the call is hooked, unless the probe names {}", import.library));
          }))
        continue;
      Hook hook;
      hook.slot = direct ? import.slot : 0;
      if (direct) add_hook(hook, function);
      if (entry == entries.end()) continue;
      // Where the slot has a stub, the linkage entry's jump is moved only to reach it.
      hook.slot = 0;
      hook.address = entry->second;
      if (direct) {
        hooks_.push_back(hook);
      } else {
        add_hook(hook, function);
      }
    }
  }

  // Gives one number to each family of clones, and to each IFUNC's implementations.
  void number_functions(std::span<const SelectedUnit> selected, const std::vector<bool>& hookable) {
    // A clone whose parameters lie elsewhere needs a handler, and so a number, of its own.
    absl::flat_hash_map<std::tuple<uint32_t, std::optional<size_t>, Function::Piece>, uint32_t> by_family;
    absl::flat_hash_map<std::pair<std::string_view, std::optional<size_t>>, uint32_t> by_alias;
    by_family.reserve(hooks_.size());
    std::vector<uint32_t> chosen;
    for (Hook& hook : hooks_) {
      if (!hook.refusal.empty() && hook.service != agent::Service::none)
        plan_.unwatched = hook.unit->symbols.empty() ? "the unwinder" : hook.unit->symbols.front();
      if (hook.treatment == Treatment::none) continue;
      const PlannedFunction& candidate = candidates_[hook.function];
      if (!hook.refusal.empty()) {
        if (candidate.untimed_reason == kIsInlined) selector_.miss_inlined_copy(candidate.symbol);
        if (hook.unit == nullptr || request_.script) continue;
        // A probe on one piece would count again the calls that pass through another.
        const bool is_alone = hook.ifunc.empty() && hook.unit->piece == Piece::whole;
        if (hookable[code_.index_of(*hook.unit)] && is_alone)
          leave_to_kernel(
              *std::ranges::lower_bound(selected, code_.index_of(*hook.unit), {}, &SelectedUnit::unit));
        skip(*hook.unit, candidate.symbol, hook.refusal);
        continue;
      }
      const uint32_t own = hook.function;
      const auto next = static_cast<uint32_t>(chosen.size());
      hook.function =
          hook.unit != nullptr && hook.ifunc.empty()
              ? by_family.try_emplace({hook.unit->family, candidate.handler, candidate.piece}, next)
                    .first->second
              : by_alias.try_emplace({candidate.symbol, candidate.handler}, next).first->second;
      if (hook.function == next) chosen.push_back(own);
    }
    plan_.functions.reserve(chosen.size());
    for (const uint32_t candidate : chosen) {
      std::string& symbol = plan_.functions.emplace_back(std::move(candidates_[candidate])).symbol;
      if (!plan_.functions.back().is_marker) symbol.resize(split_clone_suffix(symbol).origin.size());
    }
    candidates_ = std::vector<PlannedFunction>{};
  }

  // A function is overloaded even if its namesake is not hooked.
  void mark_overloads() {
    const auto is_decorated = [](const PlannedFunction& function) {
      return is_mangled(function.symbol) || demangle(function.symbol, Parameters::omit) != function.symbol;
    };
    if (std::ranges::none_of(plan_.functions, is_decorated)) return;
    std::vector<bool> planned(code_.units().size());
    for (const Hook& hook : hooks_) {
      if (hook.unit != nullptr && hook.treatment != Treatment::none && hook.refusal.empty())
        planned[hook.unit->family] = true;
    }
    std::vector<std::string_view> symbols;
    for (const PlannedFunction& function : plan_.functions) symbols.emplace_back(function.symbol);
    for (const CodeUnit& unit : code_.units()) {
      if (!planned[unit.family] && unit.family == code_.index_of(unit) && !unit.symbols.empty())
        symbols.push_back(unit.symbols.front());
    }
    const Overloads overloads{symbols};
    for (size_t i = 0; i < plan_.functions.size(); ++i)
      plan_.functions[i].is_overloaded = overloads.has_at(i);
  }

  // Functions with filters are left out, because a sample cannot tell whether a call passed.
  std::vector<const Hook*> hooks_to_sample() const {
    std::vector<const Hook*> hooks;
    for (const Hook& hook : hooks_) {
      if (!hook.refusal.empty()) continue;
      if (switches_context(hook) ||
          (hook.treatment == Treatment::follow && !plan_.functions[hook.function].handler))
        hooks.push_back(&hook);
    }
    return hooks;
  }

  // The inputs are freed as early as possible, since memory peaks here.
  std::string build_image(std::unique_ptr<const CodeScan> scan, Windows windows) {
    const ElfFile& elf = code_.elf();
    PlanImage image;
    // Reserved room takes no memory until it is used, whereas growing would double the peak.
    image.reserve(hooks_.size());
    agent::PlanHeader header{};
    Stubs stubs =
        put_stubs(image, elf, *scan, hooks_, windows, {mode_, request_.is_injected, go_, handlers_});
    header.hides_memory_calls = hides_memory_calls_ || windows.hides_memory_calls;
    describe_unpatched_code(plan_, code_, stubs.patches, std::exchange(windows, {}));
    std::vector<FunctionRange> ranges;
    if (agent::reads_clock(mode_)) ranges = map_functions(code_, *scan, hooks_to_sample());
    scan.reset();
    hooks_ = std::vector<Hook>{};
    release_memory();
    header.function_count = static_cast<uint32_t>(plan_.functions.size());
    header.may_hold_unwinder =
        request_.is_injected && mode_ != agent::Mode::count && may_hold_unwinder(code_);
    header.unwind_index = stubs.unwind_index;
    put_object_facts(image, header, code_, go_, stubs.patches);
    header.binary = binary_.value_or(0);
    if (binary_ || request_.has_script_with_stacks())
      header.unwind_rules = image.put_table(UnwindRules{elf}.table());
    const std::vector<uint32_t> offsets = handlers_.put_records(image);
    header.semaphores = image.put_table(std::vector(semaphores_.begin(), semaphores_.end()));
    image.align(port::kPageSize);
    header.resident_size = image.size();
    std::vector<agent::FunctionHandler> handlers;
    for (uint32_t i = 0; i < plan_.functions.size(); ++i) {
      if (const std::optional<size_t> handler = plan_.functions[i].handler)
        handlers.push_back({i, offsets[*handler]});
    }
    header.handlers = image.put_table(handlers);
    if (agent::reads_clock(mode_)) {
      header.function_ranges = image.put_table(ranges);
      header.stub_positions = image.put_table(std::exchange(stubs.positions, {}));
    }
    header.fixups = image.put_table(image.fixups());
    std::ranges::sort(stubs.patches, {}, &agent::Patch::address);
    header.patches = image.put_table(stubs.patches);
    header.moved = image.put_table(stubs.moved);
    image.overwrite(0, header);
    return image.take();
  }

  // A hook for a marker, or for one of a script's places.
  struct Point {
    size_t hook;
    uint64_t semaphore;
    std::optional<size_t> place;
  };

  const ObjectCode& code_;
  const ObjectNames& names_;
  const PlanRequest& request_;
  FunctionSelector selector_;
  agent::Mode mode_;
  ir::PredicateSet* predicates_ = nullptr;  // Set only within with_predicates.
  std::optional<uint32_t> binary_;
  std::optional<std::unique_ptr<DebugInfo>> debug_info_;
  Handlers handlers_;
  std::string_view soname_;
  bool has_unknown_unwinder_ = false;
  bool hides_memory_calls_ = false;
  std::optional<std::set<std::string_view>> ifuncs_;
  std::vector<Point> points_;
  std::set<uint64_t> semaphores_;
  GoCode go_;
  std::vector<Hook> hooks_;
  std::vector<PlannedFunction> candidates_;
  ObjectPlan plan_;
};

}  // namespace

bool ObjectPlan::is_patched(uint64_t start, uint64_t end) const {
  return std::ranges::any_of(
      patched, [&](const agent::AddressRange& range) { return range.start < end && start < range.end; });
}

ObjectPlan plan_object(const ObjectCode& code, const ObjectNames& names, const PlanRequest& request) {
  return Planner{code, names, request}.plan();
}

}  // namespace sonde::patch
