// Macros, and conditionals: %( TEST %? TOKENS %: TOKENS %).
#pragma once

#include <map>

#include "script/syntax/lexer.h"

namespace sonde::script {

// The release of SystemTap whose language this is, as `systemtap_v` gives it.
constexpr std::string_view kLanguageVersion = "4.8";

struct Macro {
  std::vector<std::string> parameters;
  std::vector<Token> body;
};

// Keyed by name, including the @.
using Macros = std::map<std::string, Macro, std::less<>>;

// Adds the macros that the tokens define to `own`, whose macros hide those of `shared`.
Result<std::vector<Token>> preprocess(std::span<const Token> tokens, const Macros& shared, Macros& own);

}  // namespace sonde::script
