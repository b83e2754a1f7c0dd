#include "script/compile/format.h"

#include <absl/strings/escaping.h>

#include <array>

#include "script/syntax/lexer.h"

namespace sonde::script {
namespace {

constexpr int kWidest = 65'536;

Result<int> take_size(std::string_view& rest) {
  if (rest.starts_with('*')) {
    rest.remove_prefix(1);
    return int{Conversion::kFromArgument};
  }
  const std::string_view digits = rest.substr(0, rest.find_first_not_of("0123456789"));
  rest.remove_prefix(digits.size());
  if (digits.empty()) return int{Conversion::kAbsent};
  const uint64_t size = parse_number(digits).value_or(UINT64_MAX);
  if (size > kWidest) return error("a width or precision may be at most {}", grouped(kWidest));
  return static_cast<int>(size);
}

Result<void> take_conversion(std::string_view& rest, Conversion& made) {
  const bool begins_with_zero = rest.starts_with('0');
  const std::array<bool*, 5> flags{&made.left, &made.zeros, &made.plus, &made.space, &made.alternate};
  for (; !rest.empty(); rest.remove_prefix(1)) {
    const size_t flag = std::string_view{"-0+ #"}.find(rest[0]);
    if (flag == std::string_view::npos) break;
    *flags[flag] = true;
  }
  // As in SystemTap, a zero after another flag belongs to the width.
  made.zeros = begins_with_zero;
  made.width = TRY(take_size(rest));
  if (rest.starts_with('.')) {
    rest.remove_prefix(1);
    made.precision = TRY(take_size(rest));
    if (made.precision == Conversion::kAbsent) made.precision = 0;
  }
  while (rest.starts_with('l')) rest.remove_prefix(1);
  if (rest.empty()) return error("the format ends within a conversion; write %% for a percent sign");
  made.letter = rest[0];
  rest.remove_prefix(1);
  if (std::string_view{"diuxXopscbmM"}.find(made.letter) == std::string_view::npos)
    return error("%{} is no conversion; there are d, i, u, x, X, o, p, s, c, b, m and M", made.letter);
  return {};
}

void pad(TextBuffer& out, size_t start, const Conversion& how, int64_t width) {
  const auto size = static_cast<size_t>(std::clamp<int64_t>(width, 0, kWidest));
  if (how.left) {
    out.pad_after(start, size);
  } else {
    out.pad_before(start, size);
  }
}

void put_character(TextBuffer& out, const Conversion& how, char character) {
  const std::string literal =
      how.alternate && character != '"' ? literal_of({&character, 1}) : std::string{'"', character, '"'};
  out.put(std::string_view{literal}.substr(1, literal.size() - 2));
}

}  // namespace

std::vector<ValueType> Conversion::arguments() const {
  std::vector<ValueType> types((width == kFromArgument) + (precision == kFromArgument), ValueType::number);
  if (letter == kByType) {
    types.push_back(ValueType::unknown);
  } else if (letter != 0) {
    types.push_back(letter == 's' || letter == 'm' || letter == 'M' ? ValueType::text : ValueType::number);
  }
  return types;
}

Result<Format> parse_format(std::string_view rest) {
  Format format(1);
  while (!rest.empty()) {
    const bool is_plain = rest[0] != '%' || rest.starts_with("%%");
    if (is_plain) format.back().before += rest[0];
    rest.remove_prefix(rest.starts_with("%%") ? 2 : 1);
    if (is_plain) continue;
    TRY(take_conversion(rest, format.back()));
    format.emplace_back();
  }
  return format;
}

void put_number(TextBuffer& out, const Conversion& how, int64_t width, int64_t precision, int64_t number) {
  const size_t start = out.size();
  const char letter = how.letter;
  if (letter == 'b') {
    const int64_t size = precision > 0 ? precision : width > 0 ? width : 8;
    out.put({reinterpret_cast<const char*>(&number),
             static_cast<size_t>(size == 1 || size == 2 || size == 4 ? size : 8)});
    return;
  }
  if (letter == 'c') {
    put_character(out, how, static_cast<char>(number));
    return pad(out, start, how, width);
  }
  const bool is_signed = letter == 'd' || letter == 'i' || letter == Conversion::kByType;
  const bool is_hex = letter == 'x' || letter == 'X' || letter == 'p';
  const bool is_negative = is_signed && number < 0;
  if (is_signed) out.put(is_negative ? "-" : how.plus ? "+" : how.space ? " " : "");
  if (how.alternate || letter == 'p')
    out.put(letter == 'X' ? "0X" : is_hex ? "0x" : letter == 'o' && number != 0 ? "0" : "");
  const size_t digits = out.size();
  const auto magnitude = static_cast<uint64_t>(number);
  out.put_digits(is_negative ? -magnitude : magnitude, is_hex ? 16 : letter == 'o' ? 8 : 10);
  for (size_t at = digits; letter == 'X' && at < out.size(); ++at)
    out.set(at, static_cast<char>(std::toupper(out.text()[at])));
  const int64_t filled =
      how.zeros && !how.left ? std::max<int64_t>(width, 0) - static_cast<int64_t>(digits - start) : 0;
  out.pad_before(digits, static_cast<size_t>(std::clamp<int64_t>(std::max(precision, filled), 0, kWidest)),
                 '0');
  pad(out, start, how, width);
}

void put_text(TextBuffer& out, const Conversion& how, int64_t width, int64_t precision,
              std::string_view text) {
  const size_t start = out.size();
  if (how.letter == 'm') {
    out.put(absl::HexStringToBytes({text.data(), text.size()}));
  } else {
    out.put(how.letter == 'M' ? text
                              : text.substr(0, precision < 0 ? text.size() : static_cast<size_t>(precision)));
  }
  pad(out, start, how, width);
}

}  // namespace sonde::script
