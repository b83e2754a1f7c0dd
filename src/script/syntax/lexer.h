// Splits a script's text into tokens.
#pragma once

#include <span>
#include <vector>

#include "script/syntax/source.h"

namespace sonde::script {

constexpr size_t kMostTokens = 4'000'000;

struct Token {
  enum class Kind : uint8_t {
    end,
    word,  // A name or keyword, which may begin with $ or @.
    number,
    text,
    sign,
    embedded,  // %{ C %}
    invalid,   // Its text says why. It is an error only if the preprocessor lets it through.
  };

  Kind kind = Kind::end;
  std::string text;
  int64_t number = 0;
  Location at;
  bool is_spaced = true;  // Whether white space or a comment precedes it.

  bool is(std::string_view spelling) const {
    return (kind == Kind::sign || kind == Kind::word) && text == spelling;
  }
};

// The last token is of kind `end`. $1 is replaced by that argument's tokens, and @1 by its text.
std::vector<Token> tokens_of(const Source& source, std::span<const std::string> arguments);

// Returns the text as a script would write it, with quotes and escapes.
std::string literal_of(std::string_view text);

}  // namespace sonde::script
