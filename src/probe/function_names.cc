#include "probe/function_names.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/text.h"
#include "symbols/code/linkage.h"
#include "symbols/elf/runtimes.h"

namespace sonde {

std::string_view short_name(std::string_view file_name) { return file_name.substr(0, file_name.find(".so")); }

namespace {

// Whether the end of a library's name is only its version or a hash, as in libglib-2.0, libopenblas-r0.3 and
// libstd-c0ffee42. In libxcb-shm it is a name.
bool is_version_or_hash(std::string_view suffix) {
  constexpr size_t kShortestHash = 6;
  const std::string_view word = suffix.substr(0, suffix.find_first_of(".-"));
  if (word.size() >= kShortestHash && word.find_first_not_of("0123456789abcdef") == std::string_view::npos)
    return true;
  const std::string_view number = word.starts_with('r') || word.starts_with('v') ? word.substr(1) : word;
  return !number.empty() && number.find_first_not_of("0123456789") == std::string_view::npos;
}

}  // namespace

bool names_object(const std::string& pattern, std::string_view file_name) {
  const std::string_view stem = short_name(file_name);
  if (glob_matches(pattern, std::string{file_name}) || glob_matches(pattern, std::string{stem})) return true;
  if (stem.starts_with(pattern + "-") && is_version_or_hash(stem.substr(pattern.size() + 1))) return true;
  if (stem.size() == file_name.size()) return false;
  // A name may also be given without its version: "libpython", "ld", "_json".
  const std::string_view bare = stem.substr(0, stem.find_first_of(".-"));
  const std::string_view unnumbered = bare.substr(0, bare.find_last_not_of("0123456789") + 1);
  return file_name.starts_with(pattern + ".") || (!stem.starts_with("lib") && pattern == bare) ||
         (stem.size() > bare.size() && stem[bare.size()] == '.' && pattern == unnumbered);
}

bool matches_object(const ObjectNames& object, const std::string& pattern) {
  return std::ranges::any_of(object.aliases,
                             [&](const std::string& name) { return names_object(pattern, name); });
}

bool names_symbol(const std::string& pattern, std::string_view symbol) {
  if (pattern == "*" || pattern == symbol) return true;
  const std::string_view origin = split_clone_suffix(symbol).origin;
  const std::string plain = demangle(origin, Parameters::omit);
  if (glob_matches(pattern, plain)) return true;
  // A template's or generic function's name covers its instances, and a name covers its ABI tags.
  if (plain.find_first_of("<[") != std::string::npos && glob_matches(pattern, without_generics(plain)))
    return true;
  if (plain == origin) return false;
  if (is_mangled(pattern)) return glob_matches(pattern, std::string{origin});
  return pattern.find('(') != std::string::npos && glob_matches(pattern, demangle(origin, Parameters::show));
}

bool is_own_name(const ObjectCode& code, const CodeUnit& unit, std::string_view symbol) {
  return std::ranges::count(unit.symbols, symbol) > 0 ||
         std::ranges::count(code.units()[unit.family].symbols, symbol) > 0;
}

std::vector<NamedUnit> named_units(const ObjectCode& code) {
  const auto implementations = ifunc_implementations(code);
  std::set<std::string_view> implemented;
  for (const auto& [unit, ifuncs] : implementations) implemented.insert(ifuncs.begin(), ifuncs.end());

  std::vector<NamedUnit> named;
  named.reserve(code.units().size());
  for (const CodeUnit& unit : code.units()) {
    if (unit.is_guessed) continue;
    // A resolver is listed only if its implementations are unknown, so that its IFUNC is reported as skipped.
    if (unit.piece == Piece::cold || (!unit.resolves.empty() && implemented.contains(unit.resolves.front())))
      continue;
    const auto ifunc = implementations.find(code.index_of(unit));
    std::vector<std::string_view> names = ifunc != implementations.end() ? ifunc->second : unit.resolves;
    names.insert(names.end(), unit.symbols.begin(), unit.symbols.end());
    // A clone answers to every alias of its original.
    const CodeUnit& original = code.units()[unit.family];
    if (&original != &unit) names.insert(names.begin(), original.symbols.begin(), original.symbols.end());
    named.push_back({&unit, std::move(names)});
  }
  return named;
}

std::optional<std::string_view> matching_name(const std::string& pattern, const ObjectNames& object,
                                              const NamedUnit& unit) {
  if (unit.names.empty()) {
    return pattern == "*" || glob_matches(pattern, unit_name(object, *unit.unit))
               ? std::optional{std::string_view{}}
               : std::nullopt;
  }
  const auto found =
      std::ranges::find_if(unit.names, [&](std::string_view name) { return names_symbol(pattern, name); });
  return found != unit.names.end() ? std::optional{*found} : std::nullopt;
}

std::vector<std::string> near_functions(std::string pattern, const ObjectCode& code,
                                        std::vector<std::string> candidates) {
  for (const Symbol& symbol : code.symbols()) {
    if (symbol.type == STT_FUNC || symbol.type == STT_GNU_IFUNC)
      candidates.push_back(function_name(symbol.name));
  }
  std::erase(pattern, '*');
  return near_matches(pattern, candidates);
}

std::string function_name(std::string_view symbol) {
  return demangle(split_clone_suffix(symbol).origin, Parameters::omit);
}

ObjectNames name_object(const ElfFile& elf, std::string_view spelled, bool is_executable) {
  const std::string_view file = base_name(elf.path());
  ObjectNames names{std::string{is_executable || spelled.starts_with("/proc/") ? file : base_name(spelled)},
                    {},
                    elf.id(),
                    elf.path()};
  if (names.label.empty()) names.label = file;
  names.aliases = {std::string{file}, std::string{base_name(spelled)}};
  for (const std::string_view soname : elf.dynamic_strings(DT_SONAME)) names.aliases.emplace_back(soname);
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
  return function_name(unit.symbols.front());
}

}  // namespace sonde
