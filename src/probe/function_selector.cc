#include "probe/function_selector.h"

#include <algorithm>

#include "base/text.h"
#include "probe/program_objects.h"
#include "probe/program_points.h"
#include "symbols/code/instruction.h"
#include "symbols/dwarf/debug_info.h"
#include "symbols/elf/debug_file.h"
#include "symbols/elf/runtimes.h"

namespace sonde {
namespace {

// Returns the addresses that are called or taken. An unnamed unit at any other may be a block of a function.
std::set<uint64_t> called_addresses(const ObjectCode& code) {
  std::set<uint64_t> called;
  for (const CodeUnit& unit : code.units()) {
    for (const Instruction& instruction : decode_range(code.elf(), unit.start, unit.end)) {
      if (instruction.flow == Flow::call) called.insert(instruction.target);
      if (instruction.role == Role::load_address) called.insert(instruction.memory_address());
    }
  }
  for (const Pointer& pointer : code.elf().relocated_pointers()) called.insert(pointer.value);
  return called;
}

}  // namespace

std::vector<std::vector<const SelectedUnit*>> group_functions(const ObjectCode& code,
                                                              std::span<const SelectedUnit> selected,
                                                              bool are_called) {
  const bool has_unnamed =
      !are_called && std::ranges::any_of(selected, &std::string_view::empty, &SelectedUnit::symbol);
  const std::set<uint64_t> called = has_unnamed ? called_addresses(code) : std::set<uint64_t>{};
  std::map<std::pair<uint32_t, std::string_view>, std::vector<const SelectedUnit*>> functions;
  for (const SelectedUnit& choice : selected) {
    const CodeUnit& unit = code.units()[choice.unit];
    if (choice.symbol.empty() &&
        ((!are_called && !called.contains(unit.start)) || !why_not_called(code, unit).empty()))
      continue;
    const bool is_ifunc = !is_own_name(code, unit, choice.symbol) && !choice.symbol.empty();
    const auto key = is_ifunc ? std::pair{0U, choice.symbol} : std::pair{unit.family, std::string_view{}};
    functions[key].push_back(&choice);
  }
  std::vector<std::vector<const SelectedUnit*>> groups;
  groups.reserve(functions.size());
  for (auto& [function, pieces] : functions) groups.push_back(std::move(pieces));
  return groups;
}

bool FunctionSelector::Pattern::names(const ObjectNames& object) const {
  return path.empty() ? matches_object(object, probe.object) : object.id == first_file || object.path == path;
}

// Without an object, a wildcard means the program's own code, and a plain name means it wherever it is.
bool FunctionSelector::Pattern::applies_to(const ObjectNames& object) const {
  if (!selects_functions) return false;
  if (probe.object == "*" && is_loader(object.label)) return false;
  if (probe.object.empty()) {
    return excludes ||
           (has_wildcard(probe.name) ? !is_runtime_library(object.label) : !is_loader(object.label));
  }
  return names(object);
}

Result<FunctionSelector::Pattern> FunctionSelector::compile(const Probe& probe, bool excludes,
                                                            const FileView& view) {
  Pattern pattern{{}, probe, true, excludes};
  // A bare name that excludes has not been given a kind, so it is tried on programs' functions too.
  if (probe.kind != ProbeKind::user && (probe.kind != ProbeKind::bare || !excludes)) {
    pattern.selects_functions = false;
    pattern.matched = probe.kind != ProbeKind::usdt || excludes;
  }
  if (pattern.matched || probe.object.find('/') == std::string::npos) return pattern;

  ViewedFile file = TRY(view.open_object(probe.object));
  ElfFile elf = TRY(ElfFile::open(std::move(file.file), file.path));
  pattern.first_file = elf.id();
  pattern.path = file.path;
  if (excludes || !pattern.selects_functions) return pattern;
  // Nothing that the program loads later can change what this file holds, so a miss is reported now.
  const ObjectNames names = name_object(elf, probe.object, !elf.interpreter().empty());
  FunctionSelector trial;
  trial.include_ = {pattern};
  trial.select(names, *ObjectCode::read(std::move(elf), view.root()));
  if (std::optional<Error> miss = trial.unmatched_include(0)) return *std::move(miss);
  return pattern;
}

Result<FunctionSelector> FunctionSelector::create(const std::vector<Probe>& include,
                                                  const std::vector<Probe>& exclude, const FileView& view) {
  FunctionSelector selector;
  for (const Probe& probe : include) selector.include_.push_back(TRY(compile(probe, false, view)));
  for (const Probe& probe : exclude) selector.exclude_.push_back(TRY(compile(probe, true, view)));
  if (include.empty()) {
    Probe everything;
    everything.name = "*";
    selector.include_.push_back({{.object_seen = true, .matched = true}, everything});
  }
  return selector;
}

bool FunctionSelector::concerns(const ObjectNames& object) const {
  return std::ranges::any_of(include_, [&](const Pattern& pattern) { return pattern.applies_to(object); });
}

bool FunctionSelector::concerns_markers(const ObjectNames& object) const {
  return std::ranges::any_of(include_, [&](const Pattern& pattern) {
    return pattern.probe.kind == ProbeKind::usdt && pattern.names(object);
  });
}

std::vector<SelectedMarker> FunctionSelector::select_markers(const ObjectNames& object, const ElfFile& elf) {
  std::vector<SelectedMarker> selected;
  for (const Marker& marker : concerns_markers(object) ? markers_of(elf) : std::vector<Marker>{})
    selected.push_back({marker});
  for (uint32_t i = 0; i < include_.size(); ++i) {
    Pattern& pattern = include_[i];
    if (pattern.probe.kind != ProbeKind::usdt || !pattern.names(object)) continue;
    pattern.object_seen = true;
    for (SelectedMarker& one : selected) {
      const bool matches = matches_marker(pattern.probe, one.marker);
      pattern.matched |= matches;
      if (matches) one.probes.push_back(i);
      if (!pattern.matched) pattern.markers.push_back(one.name());
    }
  }
  std::erase_if(selected, [](const SelectedMarker& one) { return one.probes.empty(); });
  return selected;
}

bool FunctionSelector::has_wildcards() const {
  return std::ranges::any_of(include_, [](const Pattern& pattern) {
    return (pattern.selects_functions || pattern.probe.kind == ProbeKind::usdt) &&
           has_wildcard(pattern.probe.name);
  });
}

bool FunctionSelector::names_without_wildcard(std::span<const uint32_t> probes) const {
  return std::ranges::any_of(probes,
                             [&](uint32_t probe) { return !has_wildcard(include_[probe].probe.name); });
}

std::vector<SelectedUnit> FunctionSelector::select(const ObjectNames& object, const ObjectCode& code) {
  if (!concerns(object)) return {};
  const auto applying = [&](std::vector<Pattern>& patterns) {
    std::vector<Pattern*> some;
    for (Pattern& pattern : patterns) {
      if (pattern.applies_to(object)) some.push_back(&pattern);
    }
    return some;
  };
  const std::vector<Pattern*> includes = applying(include_);
  const std::vector<Pattern*> excludes = applying(exclude_);

  const bool go = is_go(code.elf());
  std::vector<SelectedUnit> selected;
  for (const NamedUnit& unit : named_units(code)) {
    SelectedUnit choice{code.index_of(*unit.unit), {}, {}};
    for (Pattern* pattern : includes) {
      const std::optional<std::string_view> name = matching_name(pattern->probe.name, object, unit);
      // A wildcard leaves out Go's runtime, unless it begins with the name of one of its packages.
      if (!name ||
          (go && is_go_runtime(*name) && has_wildcard(pattern->probe.name) &&
           !is_go_runtime(pattern->probe.name.substr(0, pattern->probe.name.find_first_of("*?[")) + ".")))
        continue;
      pattern->matched = true;
      if (choice.probes.empty() || !has_wildcard(pattern->probe.name)) choice.symbol = *name;
      choice.probes.push_back(static_cast<uint32_t>(pattern - include_.data()));
    }
    if (choice.probes.empty()) continue;
    bool excluded = false;
    for (Pattern* pattern : excludes) {
      if (matching_name(pattern->probe.name, object, unit)) excluded = pattern->matched = true;
    }
    if (!excluded) selected.push_back(std::move(choice));
  }
  // Reading DWARF takes longer than all the rest, and a runtime's inlined copies are seldom what is meant.
  if (!is_runtime_library(object.label)) find_inlined(includes, code, selected);
  for (const std::vector<Pattern*>& patterns : {includes, excludes}) {
    for (Pattern* pattern : patterns) remember_misses(*pattern, object, code);
  }
  return selected;
}

std::vector<uint32_t> FunctionSelector::select_import(const ObjectNames& executable, const Import& import) {
  if (!is_runtime_library(import.library)) return {};
  const ObjectNames library{std::string{import.library}, {std::string{import.library}}, {}};
  const auto names = [&](const Pattern& pattern, const ObjectNames& object) {
    return pattern.applies_to(object) && names_symbol(pattern.probe.name, import.name);
  };
  // A probe that names a library by its path may well be this one; the call would be counted twice.
  const bool hooked_itself = std::ranges::any_of(include_, [&](const Pattern& pattern) {
    return names(pattern, library) ||
           (!pattern.path.empty() && base_name(pattern.probe.object) == import.library);
  });
  if (hooked_itself) return {};
  std::vector<uint32_t> selected;
  for (Pattern& pattern : include_) {
    if (!names(pattern, executable)) continue;
    pattern.matched = true;
    selected.push_back(static_cast<uint32_t>(&pattern - include_.data()));
  }
  for (Pattern& pattern : exclude_) {
    if (selected.empty() || (!names(pattern, executable) && !names(pattern, library))) continue;
    pattern.matched = true;
    return {};
  }
  return selected;
}

void FunctionSelector::find_inlined(const std::vector<Pattern*>& patterns, const ObjectCode& code,
                                    std::vector<SelectedUnit>& selected) {
  const auto is_plain = [](const Pattern* pattern) { return !has_wildcard(pattern->probe.name); };
  if (std::ranges::none_of(patterns, is_plain)) return;
  const std::unique_ptr<DebugInfo> debug_info = DebugInfo::read(code);
  if (!debug_info) return;
  const auto names = [&](const Pattern* pattern, std::string_view symbol) {
    return is_plain(pattern) && names_symbol(pattern->probe.name, symbol);
  };
  const auto wanted = [&](std::string_view symbol) {
    return std::ranges::any_of(patterns, [&](const Pattern* pattern) { return names(pattern, symbol); });
  };
  for (const CodePoint& copy : debug_info->copies(wanted)) {
    if (!copy.inlined) continue;
    for (Pattern* pattern : patterns) pattern->inlined |= names(pattern, copy.function);
    InlinedCopies& copies = inlined_[demangle(copy.function, Parameters::omit)];
    ++copies.all;
    const auto is_its_unit = [&](const SelectedUnit& choice) {
      return split_clone_suffix(choice.symbol).origin == copy.function;
    };
    const auto first = std::ranges::find_if(selected, is_its_unit);
    const std::optional<uint64_t> entry =
        counts_inlined_ && first != selected.end() ? inlined_entry(code, *debug_info, copy) : std::nullopt;
    if (!entry) {
      ++copies.uncounted;
      continue;
    }
    first->inlined_entries.push_back(*entry);
    for (SelectedUnit& choice : selected)
      choice.is_counted_inline |= code.units()[choice.unit].piece == Piece::part && is_its_unit(choice);
  }
}

void FunctionSelector::miss_inlined_copy(std::string_view symbol) {
  ++inlined_[demangle(split_clone_suffix(symbol).origin, Parameters::omit)].uncounted;
}

void FunctionSelector::remember_misses(Pattern& pattern, const ObjectNames& object, const ObjectCode& code) {
  pattern.object_seen = true;
  if (pattern.matched || !pattern.needs_suggestions) return;
  if (code.stripped() && (!is_runtime_library(object.label) || !pattern.probe.object.empty())) {
    pattern.stripped.push_back(code.elf().path());
  }
  pattern.near = near_functions(pattern.probe.name, code, std::move(pattern.near));
}

FunctionSelector FunctionSelector::fresh_copy() const {
  FunctionSelector copy = *this;
  copy.inlined_.clear();
  for (std::vector<Pattern>* patterns : {&copy.include_, &copy.exclude_}) {
    for (Pattern& pattern : *patterns) {
      pattern.needs_suggestions = !pattern.matched;
      static_cast<SelectorFindings::OfProbe&>(pattern) = {};
    }
  }
  return copy;
}

SelectorFindings FunctionSelector::findings() const {
  SelectorFindings findings{{include_.begin(), include_.end()}, {inlined_.begin(), inlined_.end()}};
  findings.probes.insert(findings.probes.end(), exclude_.begin(), exclude_.end());
  return findings;
}

void FunctionSelector::add_findings(const SelectorFindings& findings) {
  for (const auto& [function, copies] : findings.inlined) {
    inlined_[function].all += copies.all;
    inlined_[function].uncounted += copies.uncounted;
  }
  for (size_t i = 0; i < std::min(findings.probes.size(), include_.size() + exclude_.size()); ++i) {
    Pattern& pattern = i < include_.size() ? include_[i] : exclude_[i - include_.size()];
    const SelectorFindings::OfProbe& found = findings.probes[i];
    pattern.object_seen |= found.object_seen;
    pattern.matched |= found.matched;
    pattern.inlined |= found.inlined;
    pattern.stripped.insert(pattern.stripped.end(), found.stripped.begin(), found.stripped.end());
    pattern.markers.insert(pattern.markers.end(), found.markers.begin(), found.markers.end());
    pattern.near.insert(pattern.near.end(), found.near.begin(), found.near.end());
    std::string name = pattern.probe.name;
    std::erase(name, '*');
    pattern.near = near_matches(name, pattern.near);
  }
}

std::string FunctionSelector::fingerprint() const {
  std::string text = counts_inlined_ ? "inlined\n" : "";
  for (const std::vector<Pattern>* patterns : {&include_, &exclude_}) {
    for (const Pattern& pattern : *patterns) {
      for (const std::string& part :
           {pattern.probe.object, pattern.probe.scope, pattern.probe.name, pattern.path})
        text += part + '\0';
      text += fmt::format("{} {} {} {}\n", static_cast<int>(pattern.probe.kind), pattern.excludes,
                          pattern.first_file.device, pattern.first_file.inode);
    }
  }
  return text;
}

std::vector<std::string> FunctionSelector::unmatched_excludes() const {
  std::vector<std::string> messages;
  for (const Pattern& pattern : exclude_) {
    const bool may_be_kernels =
        pattern.probe.kind == ProbeKind::bare && !std::ranges::all_of(include_, &Pattern::selects_functions);
    if (const std::optional<Error> miss = may_be_kernels ? std::nullopt : unmatched(pattern))
      messages.push_back(miss->message);
  }
  return messages;
}

std::optional<Error> FunctionSelector::unmatched(const Pattern& pattern) {
  if (pattern.matched) return std::nullopt;
  const Probe& probe = pattern.probe;
  if (probe.kind == ProbeKind::usdt && pattern.object_seen) return no_marker_among(probe, pattern.markers);
  if (probe.kind == ProbeKind::usdt)
    return error("no marker matches '{}': nothing loaded {}", probe.text, probe.object);
  std::string message = fmt::format("no function matches '{}'", probe.text);
  if (pattern.inlined) {
    message += ": it exists only inlined; probe a caller, or rebuild it with noinline";
  } else if (!pattern.object_seen && !probe.object.empty()) {
    message += (pattern.excludes ? ": nothing was selected in " : ": no program of the run has loaded ") +
               probe.object;
  } else if (!pattern.near.empty()) {
    message += did_you_mean(pattern.near);
  }
  if (probe.object.empty() && has_wildcard(probe.name) && !pattern.excludes) {
    message += fmt::format(
        " (a wildcard leaves out the C and C++ runtimes unless it names one: user:libc:{})", probe.name);
  }
  if (!pattern.stripped.empty()) {
    message += fmt::format(" ({} is stripped: {})", pattern.stripped.front(),
                           debug_symbols_advice({pattern.stripped.front()}).front());
  }
  return Error{printable(message)};
}

}  // namespace sonde
