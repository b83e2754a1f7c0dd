#include "probe/function_selector.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/text.h"
#include "symbols/debug_file.h"
#include "symbols/inlined_copies.h"
#include "symbols/linkage_x86_64.h"
#include "symbols/runtimes.h"

namespace sonde {
namespace {

// "libc" for libc.so.6, "libpython3.11" for libpython3.11.so.1.0.
std::string_view short_name(std::string_view file_name) { return file_name.substr(0, file_name.find(".so")); }

bool names_object(const std::string& pattern, std::string_view file_name) {
  const std::string_view stem = short_name(file_name);
  // Without its version too: "libpython", "ld", "_json".
  const std::string_view bare = stem.substr(0, stem.find_first_of(".-"));
  const std::string_view unnumbered = bare.substr(0, bare.find_last_not_of("0123456789") + 1);
  if (glob_matches(pattern, std::string{file_name}) || glob_matches(pattern, std::string{stem})) return true;
  if (stem.size() == file_name.size()) return false;
  return file_name.starts_with(pattern + ".") || (!stem.starts_with("lib") && pattern == bare) ||
         (stem.size() > bare.size() && stem[bare.size()] == '.' && pattern == unnumbered);
}

bool names_symbol(const std::string& pattern, std::string_view symbol) {
  if (pattern == "*" || pattern == symbol) return true;
  const std::string_view origin = split_clone_suffix(symbol).origin;
  const std::string plain = demangle(origin, Parameters::omit);
  if (glob_matches(pattern, plain)) return true;
  if (plain == origin) return false;
  // A template's name covers its instances, and a name covers its ABI tags.
  const size_t decoration = plain.find_first_of("<[", pattern.size());
  if (decoration == pattern.size() && plain.starts_with(pattern) &&
      (plain.ends_with('>') || plain.ends_with(']'))) {
    return true;
  }
  if (pattern.starts_with("_Z") || pattern.starts_with("_R"))
    return glob_matches(pattern, std::string{origin});
  return pattern.find('(') != std::string::npos && glob_matches(pattern, demangle(origin, Parameters::show));
}

// The first of a unit's names that the pattern matches; an unnamed unit yields an empty one.
std::optional<std::string_view> matching_name(const std::string& pattern, const ObjectNames& object,
                                              const CodeUnit& unit,
                                              const std::vector<std::string_view>& names) {
  if (names.empty()) {
    return pattern == "*" || glob_matches(pattern, unit_name(object, unit))
               ? std::optional{std::string_view{}}
               : std::nullopt;
  }
  const auto found =
      std::ranges::find_if(names, [&](std::string_view name) { return names_symbol(pattern, name); });
  return found != names.end() ? std::optional{*found} : std::nullopt;
}

}  // namespace

ObjectNames name_object(const ElfFile& elf, std::string_view spelled, bool is_executable) {
  const std::string_view file = base_name(elf.path());
  ObjectNames names{
      std::string{is_executable || spelled.starts_with("/proc/") ? file : base_name(spelled)}, {}, elf.id()};
  if (names.label.empty()) names.label = file;
  names.also = {std::string{file}, std::string{base_name(spelled)}};
  for (const std::string_view soname : elf.dynamic_strings(DT_SONAME)) names.also.emplace_back(soname);
  return names;
}

bool is_runtime_library(std::string_view file_name) {
  constexpr std::array<std::string_view, 23> kRuntimes = {
      "libc",     "libm",      "libmvec",      "libdl",      "libpthread",       "librt",
      "libutil",  "libresolv", "libanl",       "libgcc_s",   "libatomic",        "libstdc++",
      "libc++",   "libc++abi", "libunwind",    "libasan",    "libtsan",          "liblsan",
      "libubsan", "libhwasan", "libnss_files", "libnss_dns", "libc_malloc_debug"};
  return is_loader(file_name) || file_name.starts_with("libclang_rt.") ||
         (file_name != short_name(file_name) &&
          std::ranges::find(kRuntimes, short_name(file_name)) != kRuntimes.end());
}

std::string unit_name(const ObjectNames& object, const CodeUnit& unit) {
  if (unit.symbols.empty()) return fmt::format("{}+{:#x}", object.label, unit.start);
  return demangle(split_clone_suffix(unit.symbols.front()).origin, Parameters::omit);
}

// Without an object, a wildcard means the program's own code, and a plain name means it wherever it is.
bool FunctionSelector::Pattern::applies_to(const ObjectNames& object) const {
  if (file) return *file == object.id;
  if (probe.object == "*" && is_loader(object.label)) return false;
  if (probe.object.empty()) {
    return excludes ||
           (has_wildcard(probe.name) ? !is_runtime_library(object.label) : !is_loader(object.label));
  }
  return std::ranges::any_of(object.also,
                             [&](const std::string& name) { return names_object(probe.object, name); });
}

Result<void> require_program_function(const Probe& probe) {
  if ((probe.kind != ProbeKind::user && probe.kind != ProbeKind::bare) || !probe.modifiers.empty()) {
    const bool meant_object = probe.kind == ProbeKind::tracepoint && probe.scope.starts_with("lib");
    return error("'{}' is not a function of a program; {}", printable(probe.text),
                 meant_object ? fmt::format("did you mean user:{}?", printable(probe.text))
                              : "spell those user:FUNCTION or user:OBJECT:FUNCTION");
  }
  return {};
}

Result<FunctionSelector::Pattern> FunctionSelector::compile(const Probe& probe, bool excludes) {
  TRY(require_program_function(probe));
  Pattern pattern{probe, {}, excludes, false, false, {}, {}};
  if (probe.object.find('/') == std::string::npos) return pattern;

  ElfFile elf = TRY(ElfFile::open(probe.object));
  pattern.file = elf.id();
  if (excludes) return pattern;
  // Nothing that the program loads later can change what this file holds, so say it now.
  Fd file = TRY(open_regular_file(probe.object));
  const std::string real_path = path_of(file);
  const std::unique_ptr<ObjectCode> code = ObjectCode::read(TRY(ElfFile::open(std::move(file), real_path)));
  FunctionSelector trial;
  trial.include_ = {pattern};
  if (!trial.select(name_object(code->elf(), probe.object, !elf.interpreter().empty()), *code).empty())
    return pattern;
  return Error{trial.unmatched_includes().front()};
}

Result<FunctionSelector> FunctionSelector::create(const std::vector<Probe>& include,
                                                  const std::vector<Probe>& exclude) {
  FunctionSelector selector;
  for (const Probe& probe : include) selector.include_.push_back(TRY(compile(probe, false)));
  for (const Probe& probe : exclude) selector.exclude_.push_back(TRY(compile(probe, true)));
  if (include.empty()) {
    Probe everything;
    everything.name = "*";
    selector.include_.push_back({everything, {}, false, true, true, {}, {}});
  }
  return selector;
}

bool FunctionSelector::concerns(const ObjectNames& object) const {
  return std::ranges::any_of(include_, [&](const Pattern& pattern) { return pattern.applies_to(object); });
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
  const auto implementations = ifunc_implementations(code);

  std::set<std::string_view> implemented;
  for (const auto& [unit, ifuncs] : implementations) implemented.insert(ifuncs.begin(), ifuncs.end());

  std::vector<SelectedUnit> selected;
  std::vector<std::string_view> names;
  for (const CodeUnit& unit : code.units()) {
    // A resolver stands in for an IFUNC whose implementations are not known, to be skipped by that name.
    if (unit.piece == Piece::cold || (!unit.resolves.empty() && implemented.contains(unit.resolves.front())))
      continue;
    SelectedUnit choice{code.index_of(unit), {}, {}};
    const auto ifunc = implementations.find(choice.unit);
    names = ifunc != implementations.end() ? ifunc->second : unit.resolves;
    names.insert(names.end(), unit.symbols.begin(), unit.symbols.end());
    // A clone answers to every alias of its original.
    const CodeUnit& original = code.units()[unit.family];
    if (&original != &unit) names.insert(names.begin(), original.symbols.begin(), original.symbols.end());

    for (Pattern* pattern : includes) {
      const std::optional<std::string_view> name = matching_name(pattern->probe.name, object, unit, names);
      if (!name) continue;
      pattern->matched = true;
      if (choice.probes.empty() || !has_wildcard(pattern->probe.name)) choice.symbol = *name;
      choice.probes.push_back(static_cast<uint32_t>(pattern - include_.data()));
    }
    if (choice.probes.empty()) continue;
    bool excluded = false;
    for (Pattern* pattern : excludes) {
      if (matching_name(pattern->probe.name, object, unit, names)) excluded = pattern->matched = true;
    }
    if (!excluded) selected.push_back(std::move(choice));
  }
  // Reading DWARF takes longer than all the rest, and a runtime's own copies are seldom what is meant.
  if (!is_runtime_library(object.label)) find_inlined(includes, code);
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
    return names(pattern, library) || (pattern.file && base_name(pattern.probe.object) == import.library);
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

void FunctionSelector::find_inlined(const std::vector<Pattern*>& patterns, const ObjectCode& code) {
  const auto is_plain = [](const Pattern* pattern) { return !has_wildcard(pattern->probe.name); };
  if (std::ranges::none_of(patterns, is_plain)) return;
  for (const auto& [symbol, copies] : inlined_copies(code.debug_elf())) {
    bool named = false;
    for (Pattern* pattern : patterns) {
      if (is_plain(pattern) && names_symbol(pattern->probe.name, symbol)) named = pattern->inlined = true;
    }
    if (named) inlined_[demangle(symbol, Parameters::omit)] += copies;
  }
}

void FunctionSelector::remember_misses(Pattern& pattern, const ObjectNames& object, const ObjectCode& code) {
  pattern.object_seen = true;
  if (pattern.matched) return;
  if (code.stripped() && (!is_runtime_library(object.label) || !pattern.probe.object.empty())) {
    pattern.stripped.push_back(code.elf().path());
  }
  std::vector<std::string> candidates = std::move(pattern.near);
  for (const Symbol& symbol : code.symbols()) {
    if (symbol.type != STT_FUNC && symbol.type != STT_GNU_IFUNC) continue;
    candidates.push_back(demangle(split_clone_suffix(symbol.name).origin, Parameters::omit));
  }
  std::string literal = pattern.probe.name;
  std::erase(literal, '*');
  pattern.near = near_matches(literal, candidates);
}

std::vector<std::string> FunctionSelector::unmatched(const std::vector<Pattern>& patterns) {
  std::vector<std::string> messages;
  for (const Pattern& pattern : patterns) {
    if (pattern.matched) continue;
    const Probe& probe = pattern.probe;
    std::string message = fmt::format("no function matches '{}'", probe.text);
    if (pattern.inlined) {
      message += ": it exists only inlined; probe a caller, or rebuild it with noinline";
    } else if (!pattern.object_seen && !probe.object.empty()) {
      message +=
          (pattern.excludes ? ": nothing was selected in " : ": the program never loaded ") + probe.object;
    } else if (!pattern.near.empty()) {
      message += fmt::format("; did you mean {}?", absl::StrJoin(pattern.near, ", "));
    }
    if (probe.object.empty() && has_wildcard(probe.name) && !pattern.excludes) {
      message += fmt::format(
          " (a wildcard leaves out the C and C++ runtimes unless it names one: user:libc:{})", probe.name);
    }
    if (!pattern.stripped.empty()) {
      message += fmt::format(" ({} is stripped: {})", pattern.stripped.front(),
                             debug_symbols_advice({pattern.stripped.front()}).front());
    }
    messages.push_back(printable(message));
  }
  return messages;
}

}  // namespace sonde
