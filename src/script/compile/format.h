// printf's formats, as scripts have them.
#pragma once

#include <span>
#include <vector>

#include "base/text_buffer.h"
#include "script/syntax/syntax.h"

namespace sonde::script {

struct Value {
  int64_t number = 0;
  std::string text;
};

// Literal text, followed by the conversion of one argument.
struct Conversion {
  static constexpr int kAbsent = -1;
  static constexpr int kFromArgument = -2;
  static constexpr char kByType = 'v';  // The letter for converting by the argument's type, as print() does.

  std::string before;
  char letter = 0;  // Zero if only the text is printed.
  bool left = false, zeros = false, plus = false, space = false, alternate = false;
  int width = kAbsent;
  int precision = kAbsent;

  // Returns the types of the arguments that it takes, in order.
  std::vector<ValueType> arguments() const;
};

using Format = std::vector<Conversion>;

// An error has no location, so the caller adds one.
Result<Format> parse_format(std::string_view text);

// `width` and `precision` come from the conversion, or from its arguments. For %m and %M, the text is the
// memory in hexadecimal.
void put_number(TextBuffer& out, const Conversion& how, int64_t width, int64_t precision, int64_t number);
void put_text(TextBuffer& out, const Conversion& how, int64_t width, int64_t precision,
              std::string_view text);

}  // namespace sonde::script
