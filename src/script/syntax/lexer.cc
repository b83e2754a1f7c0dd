#include "script/syntax/lexer.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/text.h"

namespace sonde::script {
namespace {

using Kind = Token::Kind;

// Longer operators come first, so that the first match is the longest.
constexpr std::string_view kSigns[] = {">>>=", "<<<", ">>>", "<<=", ">>=", "==", "!=", "<=", ">=", "=~", "!~",
                                       "&&",   "||",  "++",  "--",  "+=",  "-=", "*=", "/=", "%=", "&=", "|=",
                                       "^=",   ".=",  "<<",  ">>",  "->",  "%(", "%?", "%:", "%)"};
constexpr std::string_view kSingleSigns = "+-*/%&|^~!<>=.,;:?()[]{}";
constexpr std::string_view kEscapeLetters = "abfnrtv\\\"'";
constexpr std::string_view kEscaped = "\a\b\f\n\r\t\v\\\"'";

class Lexer {
 public:
  // Every token of an argument gets the location at which the script named that argument.
  Lexer(std::string_view text, Location start, const std::span<const std::string>* arguments,
        std::vector<Token>& out)
      : all_(text), rest_(text), start_(start), arguments_(arguments), out_(out) {}

  void read_all() {
    if (rest_.starts_with("\xef\xbb\xbf")) rest_.remove_prefix(3);
    for (;;) {
      const size_t before = rest_.size();
      skip_blanks();
      is_spaced_ = rest_.size() != before;
      mark();
      if (rest_.empty()) return;
      if (out_.size() > kMostTokens)
        return add(Kind::invalid, fmt::format("the script has more than {} tokens", grouped(kMostTokens)));
      read_token();
    }
  }

 private:
  void mark() {
    at_ = {start_.source,
           arguments_ != nullptr ? static_cast<uint32_t>(all_.size() - rest_.size()) : start_.offset};
  }
  void add(Kind kind, std::string text, int64_t number = 0) {
    out_.push_back({kind, std::move(text), number, at_, is_spaced_});
  }
  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool at_line_end() const { return kLineEnds.find(rest_.front()) != std::string_view::npos; }

  // Returns whether `closing` was found.
  bool skip_enclosed(std::string_view closing) {
    const size_t end = rest_.find(closing, 2);
    take(end == std::string_view::npos ? end : end + closing.size());
    return end != std::string_view::npos;
  }

  void skip_blanks() {
    for (;;) {
      take(rest_.find_first_not_of(" \t\r\n\f\v"));
      mark();
      if (rest_.starts_with('#') || rest_.starts_with("//")) {
        take(rest_.find_first_of(kLineEnds));
      } else if (!rest_.starts_with("/*")) {
        return;
      } else if (!skip_enclosed("*/")) {
        add(Kind::invalid, "this comment is never closed");
      }
    }
  }

  void read_token() {
    const char first = rest_.front();
    if (first == '"') return read_text();
    if (rest_.starts_with("%{")) {
      if (skip_enclosed("%}")) return add(Kind::embedded, "%{");
      return add(Kind::invalid, "this %{ is never closed");
    }
    if (first == '$' || first == '@' || is_identifier_character(first)) return read_word();
    for (const std::string_view sign : kSigns) {
      if (sign.front() == first && rest_.starts_with(sign))
        return add(Kind::sign, std::string{take(sign.size())});
    }
    if (kSingleSigns.find(first) != std::string_view::npos) return add(Kind::sign, std::string{take(1)});
    if (first == '\'') {
      add(Kind::invalid, "a string takes double quotes");
    } else if (all_.find('\0') < 4) {
      add(Kind::invalid, "this is not UTF-8 text; save the script as UTF-8");
    } else {
      add(Kind::invalid, "this character has no meaning outside a string");
    }
    take(1);
  }

  void read_word() {
    const bool may_be_argument = (rest_[0] == '$' || rest_[0] == '@') && arguments_ != nullptr;
    if (may_be_argument && rest_.substr(1).starts_with('#')) {
      const auto count = std::ssize(*arguments_);
      return add(take(2)[0] == '$' ? Kind::number : Kind::text, std::to_string(count), count);
    }
    size_t size = 1;
    while (size < rest_.size() && (is_identifier_character(rest_[size]) || rest_[size] == '$')) ++size;
    const std::string_view word = take(size);
    if (std::isdigit(static_cast<uint8_t>(word[0])) != 0) return add_number(word);
    const std::optional<uint64_t> position = may_be_argument ? parse_number(word.substr(1)) : std::nullopt;
    if (!position) return add(Kind::word, std::string{word});
    if (*position - 1 >= arguments_->size())
      return add(Kind::invalid, fmt::format("the script uses {}, and was given {}", word,
                                            counted(arguments_->size(), "argument")));
    const std::string& argument = (*arguments_)[*position - 1];
    if (word[0] == '@') return add(Kind::text, argument);
    Lexer{argument, at_, nullptr, out_}.read_all();
  }

  void add_number(std::string_view word) {
    if (rest_.size() > 1 && rest_[0] == '.' && std::isdigit(static_cast<uint8_t>(rest_[1])) != 0)
      return add(Kind::invalid, "a script has only whole numbers");
    const bool is_hex = word.starts_with("0x") || word.starts_with("0X");
    const int base = word[0] == '0' ? 8 : 10;
    const std::optional<uint64_t> number =
        is_hex ? parse_number(word.substr(2), 16) : parse_number(word, base);
    if (!number) return add(Kind::invalid, fmt::format("{} is not a number of 64 bits", word));
    add(Kind::number, std::string{word}, static_cast<int64_t>(*number));
  }

  // An escape that C lacks keeps its backslash, as a regular expression needs.
  void read_escape(std::string& text) {
    if (const size_t letter = kEscapeLetters.find(rest_.front()); letter != std::string_view::npos) {
      take(1);
      return text.push_back(kEscaped[letter]);
    }
    const bool is_hex = rest_.front() == 'x';
    const std::string_view digits = rest_.substr(is_hex ? 1 : 0, is_hex ? 2 : 3);
    unsigned code = 0;
    const auto [end, failure] =
        std::from_chars(digits.data(), digits.data() + digits.size(), code, is_hex ? 16 : 8);
    if (failure == std::errc{}) take(static_cast<size_t>(end - rest_.data()));
    text.push_back(failure == std::errc{} ? static_cast<char>(code) : '\\');
  }

  void read_text() {
    std::string text;
    for (take(1); !rest_.empty() && !at_line_end();) {
      const char next = take(1)[0];
      if (next == '"') return add(Kind::text, text.substr(0, text.find('\0')));
      if (next != '\\' || rest_.empty()) {
        text.push_back(next);
      } else if (at_line_end()) {
        take(rest_.starts_with(kLineEnds) ? kLineEnds.size() : 1);
      } else {
        read_escape(text);
      }
    }
    add(Kind::invalid, "this string is not closed on its line");
  }

  std::string_view all_;
  std::string_view rest_;
  Location start_;
  const std::span<const std::string>* arguments_;  // Null within an argument.
  std::vector<Token>& out_;
  Location at_;
  bool is_spaced_ = true;
};

}  // namespace

std::vector<Token> tokens_of(const Source& source, std::span<const std::string> arguments) {
  std::vector<Token> tokens;
  Lexer{source.text, {&source}, &arguments, tokens}.read_all();
  const size_t last = source.text.find_last_not_of(" \t\r\n") + 1;
  tokens.push_back({Kind::end, {}, 0, {&source, static_cast<uint32_t>(last)}});
  return tokens;
}

std::string literal_of(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    const size_t letter = c == '\'' ? std::string_view::npos : kEscaped.find(c);
    if (letter != std::string_view::npos) {
      literal += {'\\', kEscapeLetters[letter]};
    } else {
      literal += c >= ' ' && c <= '~' ? std::string{c} : fmt::format("\\{:03o}", static_cast<uint8_t>(c));
    }
  }
  return literal + '"';
}

}  // namespace sonde::script
