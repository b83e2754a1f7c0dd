#include "symbols/names.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

namespace sonde {

CloneName split_clone_suffix(std::string_view symbol) {
  constexpr std::array<std::string_view, 9> kSuffixes = {".cold",       ".part",     ".isra",
                                                         ".constprop",  ".lto_priv", ".llvm",
                                                         ".localalias", ".__uniq",   ".specialized"};
  Piece piece = Piece::whole;
  while (symbol.find('.') != std::string_view::npos) {
    std::string_view rest = symbol;
    const size_t last = rest.find_last_not_of("0123456789");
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

std::string demangle(std::string_view symbol, Parameters parameters) {
  std::string name{symbol};
  if (!symbol.starts_with("_Z") && !symbol.starts_with("_R")) return name;
  const int options =
      DMGL_AUTO | (parameters == Parameters::show ? DMGL_PARAMS | DMGL_ANSI | DMGL_RET_DROP : 0);
  const std::unique_ptr<char, void (*)(void*)> plain{cplus_demangle(name.c_str(), options), std::free};
  return plain ? plain.get() : name;
}

}  // namespace sonde
