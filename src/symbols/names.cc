#include "symbols/names.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <memory>

#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

#include "base/parallel.h"

namespace sonde {
namespace {

constexpr std::string_view kDigits = "0123456789";

// Turns "visit.0" into "visit". Go's names end in numbers too, but always have an earlier dot.
std::string_view without_nesting_number(std::string_view symbol) {
  const size_t dot = symbol.find('.');
  const bool is_numbered = dot != std::string_view::npos && dot > 0 && dot + 1 < symbol.size() &&
                           symbol.find_first_not_of(kDigits, dot + 1) == std::string_view::npos;
  return is_numbered ? symbol.substr(0, dot) : symbol;
}

// Returns the position just past the bracket that closes the one at `open`, or npos.
size_t end_of_brackets(std::string_view name, size_t open) {
  const char opening = name[open];
  const char closing = opening == '<' ? '>' : ']';
  size_t depth = 0;
  for (size_t i = open; i < name.size(); ++i) {
    if (name[i] == opening) ++depth;
    const bool is_arrow = name[i] == '>' && name[i - 1] == '-';
    if (name[i] == closing && !is_arrow && --depth == 0) return i + 1;
  }
  return std::string_view::npos;
}

// Whether a bracket after this text begins arguments or a tag, and not a type or an operator's name.
bool takes_arguments(std::string_view before) {
  if (before.empty() || before.ends_with("operator")) return false;
  return std::isalnum(static_cast<unsigned char>(before.back())) != 0 || before.ends_with('_') ||
         before.ends_with("::") || before.ends_with("operator()") || before.ends_with("operator[]");
}

}  // namespace

CloneName split_clone_suffix(std::string_view symbol) {
  constexpr std::array<std::string_view, 9> kSuffixes = {".cold",       ".part",     ".isra",
                                                         ".constprop",  ".lto_priv", ".llvm",
                                                         ".localalias", ".__uniq",   ".specialized"};
  Piece piece = Piece::whole;
  while (symbol.find('.') != std::string_view::npos) {
    std::string_view rest = symbol;
    const size_t last = rest.find_last_not_of(kDigits);
    if (last != std::string_view::npos && last + 1 < rest.size() && rest[last] == '.')
      rest = rest.substr(0, last);
    const size_t dot = rest.rfind('.');
    if (dot == std::string_view::npos || dot == 0) break;
    const std::string_view suffix = rest.substr(dot);
    if (std::ranges::find(kSuffixes, suffix) == kSuffixes.end()) break;
    if (suffix == ".cold") piece = Piece::cold;
    if (suffix == ".part" && piece == Piece::whole) piece = Piece::part;
    symbol = rest.substr(0, dot);
  }
  return {symbol, piece};
}

std::string_view without_rust_hash(std::string_view symbol) {
  constexpr size_t kHashSize = 20;  // "17h", sixteen digits and "E".
  if (!symbol.starts_with("_ZN") || symbol.size() <= kHashSize || !symbol.ends_with('E')) return symbol;
  const std::string_view hash = symbol.substr(symbol.size() - kHashSize);
  const bool hashed =
      hash.starts_with("17h") && hash.find_first_not_of("0123456789abcdef", 3) == kHashSize - 1;
  return hashed ? symbol.substr(0, symbol.size() - kHashSize) : symbol;
}

bool is_mangled(std::string_view symbol) { return symbol.starts_with("_Z") || symbol.starts_with("_R"); }

bool is_mangled_as_rust(std::string_view symbol) {
  return symbol.starts_with("_R") || without_rust_hash(symbol) != symbol;
}

std::string demangle(std::string_view symbol, Parameters parameters) {
  if (!is_mangled(symbol))
    return std::string{parameters == Parameters::omit ? without_nesting_number(symbol) : symbol};
  std::string name{symbol};
  const int options =
      DMGL_AUTO | (parameters == Parameters::show ? DMGL_PARAMS | DMGL_ANSI | DMGL_RET_DROP : 0);
  const std::unique_ptr<char, void (*)(void*)> plain{cplus_demangle(name.c_str(), options), std::free};
  return plain ? plain.get() : name;
}

std::string without_generics(std::string_view name) {
  std::string bare;
  for (size_t i = 0; i < name.size();) {
    if ((name[i] != '<' && name[i] != '[') || !takes_arguments(bare)) {
      bare += name[i++];
      continue;
    }
    i = end_of_brackets(name, i);
    if (i == std::string_view::npos) return std::string{name};
    if (bare.ends_with("::")) bare.resize(bare.size() - 2);
  }
  // Rust puts a method's type in brackets. They are needed only where a trait is named too.
  const size_t end = bare.starts_with('<') ? end_of_brackets(bare, 0) : std::string::npos;
  if (end != std::string::npos && bare.find(" as ") > end) bare.erase(end - 1, 1).erase(0, 1);
  return bare;
}

Overloads::Overloads(std::span<const std::string_view> symbols) {
  constexpr size_t kPerTask = 1024;
  constexpr std::hash<std::string_view> kHash;
  // A hash of each function's name, and one of its symbol. Both stay zero for a plain C function.
  std::vector<std::pair<size_t, size_t>> functions(symbols.size());
  parallel_for(symbols.size() / kPerTask + 1, [&](size_t task) {
    for (size_t i = task * kPerTask; i < std::min((task + 1) * kPerTask, symbols.size()); ++i) {
      const std::string_view origin = split_clone_suffix(symbols[i]).origin;
      if (const std::string name = demangle(origin, Parameters::omit); name != origin)
        functions[i] = {kHash(name), kHash(without_rust_hash(origin))};
    }
  });
  names_.reserve(functions.size());
  for (const auto& [name, symbol] : functions) names_.push_back(name);
  std::ranges::sort(functions);
  for (size_t i = 1; i < functions.size(); ++i) {
    const auto [name, symbol] = functions[i];
    if (name == functions[i - 1].first && symbol != functions[i - 1].second) shared_.push_back(name);
  }
}

bool Overloads::has(std::string_view name) const {
  return std::ranges::binary_search(shared_, std::hash<std::string_view>{}(name));
}

bool Overloads::has_at(size_t index) const { return std::ranges::binary_search(shared_, names_[index]); }

}  // namespace sonde
