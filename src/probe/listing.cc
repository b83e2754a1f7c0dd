#include "probe/listing.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "base/text.h"
#include "kernel/events/event_format.h"
#include "kernel/perf/perf_event.h"
#include "probe/bare_names.h"
#include "probe/events.h"
#include "probe/kernel_functions.h"
#include "probe/program_objects.h"
#include "symbols/dwarf/debug_info.h"
#include "symbols/elf/debug_file.h"
#include "symbols/elf/markers.h"
#include "symbols/elf/runtimes.h"

namespace sonde {
namespace {

constexpr CounterKind kGenericKinds[] = {CounterKind::hardware, CounterKind::software, CounterKind::tool,
                                         CounterKind::cache};

ListedKind listed_kind(CounterKind kind) {
  switch (kind) {
    case CounterKind::hardware: return ListedKind::hardware;
    case CounterKind::software: return ListedKind::software;
    case CounterKind::tool: return ListedKind::tool;
    case CounterKind::cache: return ListedKind::cache;
    default: return ListedKind::pmu;
  }
}

std::string encoding_of(const Counter& counter) {
  if (counter.kind == CounterKind::tool) return "measured by sonde";
  std::string text = fmt::format("type={},config={:#x}", counter.type, counter.config[0]);
  for (size_t i = 1; i < counter.config.size(); ++i) {
    if (counter.config[i] != 0) text += fmt::format(",config{}={:#x}", i, counter.config[i]);
  }
  return counter.unit.empty() ? text : fmt::format("{}, in {}", text, counter.unit);
}

// Appends in order of name and without repeats, so that a function's clones are one entry.
void append_sorted(std::vector<Listed> some, std::vector<Listed>& all) {
  const auto key = [](const Listed& entry) { return std::tie(entry.name, entry.object); };
  std::ranges::stable_sort(some, {}, key);
  for (Listed& entry : some) {
    if (&entry == some.data() || key(entry) != key(all.back())) all.push_back(std::move(entry));
  }
}

// An assembler's DWARF gives a function a result of no known type, and no parameters.
std::string prototype_text(const Type& prototype, const std::string& name) {
  const TypeFacts result = prototype.facts().target.facts();
  return result.kind == TypeKind::alias && result.name.empty() ? "" : declaration(prototype, name);
}

// Returns the object as it was typed if that names one file, and otherwise its short name.
std::string object_spelling(const Probe& probe, const ProgramObject& object) {
  return probe.object.empty() || has_wildcard(probe.object) ? std::string{short_name(object.names.label)}
                                                            : probe.object;
}

}  // namespace

void Lister::note(std::string text) {
  if (std::ranges::count(listing_.notes, text) == 0) listing_.notes.push_back(std::move(text));
}

Result<void> Lister::add(const std::string& word) {
  const size_t before = listing_.entries.size();
  if (word == "hw" || word == "hardware" || word == "cache" || word == "hwcache") {
    add_counters(word.ends_with("cache") ? CounterKind::cache : CounterKind::hardware);
    if (listing_.entries.size() == before)
      note("no hardware counter can be used here; `sonde doctor` says why");
  } else if (word == "sw" || word == "software") {
    add_counters(CounterKind::software);
    add_counters(CounterKind::tool);
  } else if (word == "pmu") {
    add_pmu_events();
  } else if (word == "tracepoint" || word == "tracepoints") {
    add_tracepoints(*TRY(kernel_.tracepoints()));
  } else if (word == "tracers") {
    TRY(add_choices(ListedKind::tracer));
  } else if (word == "options") {
    TRY(add_choices(ListedKind::option));
  } else if (word == "clocks") {
    TRY(add_choices(ListedKind::clock));
  } else {
    for (const Probe& probe : TRY(parse_probes(word))) TRY(add_probe(probe));
  }
  return {};
}

void Lister::add_events() {
  for (const CounterKind kind : kGenericKinds) add_counters(kind);
  add_pmu_events();
  const Result<std::vector<Tracepoint>*> tracepoints = kernel_.tracepoints();
  if (tracepoints)
    add_tracepoints(**tracepoints);
  else
    note("tracepoints are left out: " + tracepoints.error().message);
}

Result<void> Lister::add_probe(const Probe& probe) {
  switch (probe.kind) {
    case ProbeKind::bare: return add_bare_name(probe);
    case ProbeKind::syscall: return add_syscalls(probe.name);
    case ProbeKind::kernel: return add_kernel_functions(probe.name);
    case ProbeKind::user: return add_program_functions(probe);
    case ProbeKind::usdt: return add_markers(probe);
    case ProbeKind::tracepoint:
      add_tracepoints(TRY(match_tracepoints(kernel_, probe.scope, probe.name)));
      break;
    case ProbeKind::pmu:
      for (const NamedCounters& named : TRY(match_counters(kernel_.pmus(), probe)))
        listing_.entries.push_back(
            {ListedKind::pmu, named.name, {}, {}, {}, detailed_ ? encoding_of(named.counters.front()) : ""});
  }
  return {};
}

// Lists every kind that has the name, in the order in which a command would try them.
Result<void> Lister::add_bare_name(const Probe& probe) {
  const size_t before = listing_.entries.size();
  for (const CounterKind kind : kGenericKinds) add_counters(kind, probe.name);
  add_pmu_events(probe.name);
  std::ignore = add_syscalls(probe.name);
  add_tracepoints(tracepoints_called(kernel_, probe.name));
  if (!view_.loaded().empty()) std::ignore = add_program_functions(probe);
  const Result<KernelSymbols*> symbols = kernel_.symbols();
  if (symbols && !match_kernel_functions(**symbols, probe.name).empty())
    TRY(add_kernel_functions(probe.name));
  if (listing_.entries.size() != before) return {};
  if (find_generic_counter(probe.name))
    return error("{} cannot be counted here; `sonde doctor` says why", probe.name);
  return error("{} (a program's function is user:OBJECT:{})", no_such_name(kernel_, probe.name).message,
               probe.name);
}

void Lister::add_counters(CounterKind kind, const std::string& pattern) {
  for (const Counter& counter : generic_counters()) {
    if (counter.kind != kind ||
        (!glob_matches(pattern, counter.name) && !glob_matches(pattern, counter.alias)))
      continue;
    if ((kind == CounterKind::hardware || kind == CounterKind::cache) && !can_count(counter)) continue;
    listing_.entries.push_back(
        {listed_kind(kind), counter.name, counter.alias, {}, {}, detailed_ ? encoding_of(counter) : ""});
  }
}

void Lister::add_pmu_events(const std::string& pattern) {
  for (const Pmus::Event& event : kernel_.pmus().events()) {
    if (!glob_matches(pattern, event.name)) continue;
    Listed& entry =
        listing_.entries.emplace_back(Listed{ListedKind::pmu, fmt::format("{}/{}/", event.pmu, event.name)});
    if (!detailed_) continue;
    if (const auto counters = kernel_.pmus().counters(event.pmu, event.name))
      entry.detail = encoding_of(counters->front());
  }
}

void Lister::add_fields(const Tracepoint& tracepoint, Listed& entry) {
  const Result<Tracefs*> tracefs = kernel_.tracefs();
  const Result<std::vector<EventField>> fields = tracefs ? fields_of(**tracefs, tracepoint) : tracefs.error();
  if (!fields && fields.error().os_code != ENOENT)
    note(is_denial(fields.error().os_code) ? "fields are left out: only root may read tracefs"
                                           : fields.error().message);
  for (size_t i = 0; fields && i < fields->size(); ++i) {
    const EventField& field = (*fields)[i];
    entry.fields.push_back(
        {field.name, field.type, field.declaration(), field.offset, field.size, field.is_signed});
  }
}

void Lister::add_tracepoints(const std::vector<Tracepoint>& tracepoints) {
  for (const Tracepoint& tracepoint : tracepoints) {
    Listed& entry = listing_.entries.emplace_back(Listed{ListedKind::tracepoint, tracepoint.text()});
    if (detailed_) add_fields(tracepoint, entry);
  }
}

Result<void> Lister::add_syscalls(const std::string& pattern) {
  std::vector<Listed> entries;
  for (const Syscall* call : TRY(match_syscalls(pattern))) {
    Listed& entry = entries.emplace_back(Listed{ListedKind::syscall, fmt::format("syscall:{}", call->name)});
    if (!detailed_) continue;
    add_fields(tracepoint_of(*call, false), entry);
    std::vector<std::string> parameters;
    for (const ListedField& field : entry.fields) {
      if (!field.name.starts_with("__")) parameters.push_back(field.declaration);
    }
    if (!std::exchange(entry.fields, {}).empty())
      entry.detail = fmt::format("long {}({})", call->name, parameters.empty() ? "void" : listed(parameters));
  }
  append_sorted(std::move(entries), listing_.entries);
  return {};
}

Result<void> Lister::add_kernel_functions(const std::string& pattern) {
  const KernelSymbols& symbols = *TRY(kernel_.symbols());
  std::vector<Listed> entries;
  for (const KernelSymbol* symbol : match_kernel_functions(symbols, pattern)) {
    const std::string_view name = split_clone_suffix(symbol->name).origin;
    Listed& entry = entries.emplace_back(
        Listed{ListedKind::kernel, fmt::format("kernel:{}", name), {}, std::string{symbol->module}});
    if (!detailed_) continue;
    if (const Result<const Btf*> types = kernel_.types(symbol->module); !types) {
      note("prototypes are left out: " + types.error().message);
    } else if (const Result<Type> prototype = kernel_.prototype_of(name, symbol->module)) {
      entry.detail = declaration(*prototype, name);
    }
  }
  if (entries.empty()) return Error{no_kernel_function(symbols, pattern)};
  append_sorted(std::move(entries), listing_.entries);
  return {};
}

Result<void> Lister::add_program_functions(const Probe& probe) {
  std::vector<ProgramObject> objects = TRY(find_objects(probe.object, view_));
  if (probe.object.empty() && has_wildcard(probe.name))
    std::erase_if(objects, [&](const ProgramObject& object) {
      return &object != objects.data() && is_runtime_library(object.names.label);
    });
  std::vector<Listed> entries;
  for (const ProgramObject& object : objects) {
    const ObjectCode& code = *object.code;
    std::vector<std::pair<const CodeUnit*, std::string_view>> matches;
    for (const NamedUnit& unit : named_units(code)) {
      const std::optional<std::string_view> symbol =
          unit.names.empty() ? std::nullopt : matching_name(probe.name, object.names, unit);
      if (symbol) matches.emplace_back(unit.unit, split_clone_suffix(*symbol).origin);
    }
    std::map<std::string, std::set<std::string>> overloads;
    for (const auto& [unit, symbol] : matches)
      overloads[function_name(symbol)].insert(demangle(symbol, Parameters::show));
    const bool wants_types = detailed_ && !matches.empty();
    const std::unique_ptr<DebugInfo> debug_info = wants_types ? DebugInfo::read(code, view_.root()) : nullptr;
    if (wants_types && !debug_info)
      note(fmt::format("{} has no DWARF, and so no prototypes; {}", object.names.label,
                       dwarf_advice(code.elf().path())));
    for (const auto& [unit, symbol] : matches) {
      const std::string name = function_name(symbol);
      const std::string spelling = overloads[name].size() > 1 ? demangle(symbol, Parameters::show) : name;
      Listed& entry =
          entries.emplace_back(Listed{ListedKind::user,
                                      fmt::format("user:{}:{}", object_spelling(probe, object), spelling),
                                      {},
                                      code.elf().path()});
      if (const std::optional<CodePoint> point =
              debug_info ? debug_info->point_at(unit->start) : std::nullopt)
        entry.detail = prototype_text(debug_info->prototype_of(*point), name);
    }
  }
  if (entries.empty()) return no_program_function(probe.name, objects);
  append_sorted(std::move(entries), listing_.entries);
  return {};
}

Result<void> Lister::add_markers(const Probe& probe) {
  std::vector<Listed> entries;
  const std::vector<ProgramObject> objects = TRY(find_objects(probe.object, view_));
  for (const ProgramObject& object : objects) {
    for (const Marker& marker : match_markers(object, probe)) {
      entries.push_back(
          {ListedKind::usdt,
           fmt::format("usdt:{}:{}:{}", object_spelling(probe, object), marker.provider, marker.name),
           {},
           object.code->elf().path(),
           {},
           std::string{detailed_ ? marker.arguments : ""}});
    }
  }
  if (entries.empty()) return no_marker(probe, objects);
  append_sorted(std::move(entries), listing_.entries);
  return {};
}

Result<void> Lister::add_choices(ListedKind kind) {
  const Tracefs& tracefs = *TRY(kernel_.tracefs());
  std::vector<Listed>& entries = listing_.entries;
  if (kind == ListedKind::option) {
    // The folder has the options of every tracer, while the file trace_options has only the current one's.
    TRY(tracefs.open_file("options"));
    for (const std::string& name : names_in_folder(tracefs.root() + "/options")) {
      const bool is_on = trimmed(TRY(tracefs.read("options/" + name))) == "1";
      entries.push_back({kind, name, {}, {}, is_on});
    }
    return {};
  }
  const std::string choices =
      TRY(tracefs.read(kind == ListedKind::tracer ? "available_tracers" : "trace_clock"));
  const std::string current = kind == ListedKind::tracer ? TRY(tracefs.read("current_tracer")) : "";
  for (const std::string_view word : words_of(choices)) {
    const bool marked = word.starts_with('[');
    entries.push_back({kind,
                       std::string{marked ? word.substr(1, word.size() - 2) : word},
                       {},
                       {},
                       marked || word == trimmed(current)});
  }
  return {};
}

}  // namespace sonde
