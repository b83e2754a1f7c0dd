#include "ir/filter/filter_syntax.h"

#include <algorithm>

#include "base/text.h"
#include "syscall/codes.h"

namespace sonde::ir {
namespace {

using Form = Expression::Kind;
constexpr size_t kNone = std::string_view::npos;

// The binary operators by precedence, loosest first. Unlike in C, bitwise operators outrank comparisons.
constexpr std::string_view kLevels[] = {"||",  "&&",   "== != <= >= !~ < > ~", "|", "^", "&", "<< >>",
                                        "+ -", "* / %"};
constexpr size_t kComparisons = 2;

constexpr std::pair<std::string_view, int64_t> kUnits[] = {
    {"", 1},        {"ns", 1},      {"us", 1'000}, {"ms", 1'000'000}, {"s", 1'000'000'000},
    {"K", 1 << 10}, {"M", 1 << 20}, {"G", 1 << 30}};

// Whether the type is `char*` or `const char*`, with any blanks around the star.
bool is_pointer_to_char(std::string_view type) {
  if (!type.ends_with('*')) return false;
  const std::string_view target = trimmed(type.substr(0, type.size() - 1));
  return target == "char" || target == "const char";
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Result<Expression> parse() {
    Expression whole = TRY(binary(0));
    if (rest().empty()) return whole;
    return fault(rest().starts_with('=')   ? "expected == here"
                 : rest().starts_with(')') ? "this ')' closes nothing"
                                           : "expected an operator here");
  }

 private:
  Error fault(std::string_view message) const { return located_error(text_, next_, message); }

  std::string_view rest() {
    next_ = std::min(text_.find_first_not_of(" \t\n\r", next_), text_.size());
    return text_.substr(next_);
  }

  std::string_view take_operator(size_t level) {
    const std::string_view here = rest();
    const bool doubled =
        here.size() > 1 && here[0] == here[1] && std::string_view{"&|<>"}.find(here[0]) != kNone;
    for (const std::string_view spelling : words_of(kLevels[level])) {
      if (!here.starts_with(spelling) || (doubled && spelling.size() == 1)) continue;
      next_ += spelling.size();
      return spelling;
    }
    return {};
  }

  Result<Expression> binary(size_t level) {
    if (level == std::size(kLevels)) return unary();
    Expression left = TRY(binary(level + 1));
    for (std::string_view spelling; !(spelling = take_operator(level)).empty();) {
      TRY(count_part());
      Expression joined{Form::binary, std::string{spelling}, 0, next_ - spelling.size()};
      // A pattern or a path needs no quotes.
      const bool bare = level == kComparisons && rest().find_first_of("\"'") != 0 &&
                        (spelling.ends_with('~') || rest().starts_with('/'));
      joined.operands.push_back(std::move(left));
      joined.operands.push_back(bare ? TRY(bare_text()) : TRY(binary(level + 1)));
      left = std::move(joined);
    }
    return left;
  }

  // The limit on a filter's size bounds the depth of every recursion over its tree.
  Result<void> count_part() {
    constexpr int kMostParts = 400;
    if (++parts_ > kMostParts)
      return error("a filter may have at most {} operators and operands", kMostParts);
    return {};
  }

  Result<Expression> unary() {
    TRY(count_part());
    const std::string_view here = rest();
    Expression outer{Form::unary, std::string{here.substr(0, 1)}, 0, next_};
    if (here.starts_with('(')) {
      const size_t close = here.find(')');
      if (close == kNone) return fault("this '(' is never closed");
      outer = {Form::cast, std::string{trimmed(here.substr(1, close - 1))}, 0, next_};
      if (!cast_shape(outer.spelling)) return parenthesised();
      next_ += close;
    } else if (here.find_first_of("!-~") != 0) {
      if (here.find_first_of("\"'") == 0) return quoted();
      return here.find_first_of("0123456789") == 0 ? number() : path();
    }
    ++next_;
    Expression inner = TRY(unary());
    if (outer.spelling == "-" && inner.kind == Form::number)
      return Expression{Form::number, "-" + inner.spelling,
                        static_cast<int64_t>(-static_cast<uint64_t>(inner.number)), outer.offset};
    outer.operands.push_back(std::move(inner));
    return outer;
  }

  Result<Expression> parenthesised() {
    ++next_;
    Expression inner = TRY(binary(0));
    if (!rest().starts_with(')'))
      return fault(rest().starts_with('=') ? "expected == here" : "expected an operator or ')' here");
    ++next_;
    return inner;
  }

  Result<Expression> quoted() {
    constexpr size_t kLongest = 254;
    const size_t close = text_.find(text_[next_], next_ + 1);
    if (close == kNone) return fault("this quote is never closed");
    if (close - next_ - 1 > kLongest)
      return fault(fmt::format("a string may have at most {} bytes", kLongest));
    const size_t open = std::exchange(next_, close + 1);
    return Expression{Form::text, std::string{text_.substr(open + 1, close - open - 1)}, 0, open};
  }

  Result<Expression> bare_text() {
    const std::string_view word = rest().substr(0, std::min<size_t>(rest().find_first_of(" \t\n\r)&|"), 254));
    if (word.empty()) return fault("a pattern is missing here");
    return Expression{Form::text, std::string{word}, 0, std::exchange(next_, next_ + word.size())};
  }

  std::string_view word_at(size_t start) const {
    size_t end = start;
    while (end < text_.size() && is_identifier_character(text_[end])) ++end;
    return text_.substr(start, end - start);
  }

  Result<Expression> number() {
    const std::string_view word = word_at(next_);
    for (const auto& [unit, factor] : kUnits) {
      if (!word.ends_with(unit)) continue;
      const std::string_view digits = word.substr(0, word.size() - unit.size());
      const std::optional<uint64_t> value =
          parse_number(digits, digits.starts_with('0') && !digits.starts_with("0x") ? 8 : 0);
      if (value && *value <= UINT64_MAX / static_cast<uint64_t>(factor))
        return Expression{Form::number, std::string{word},
                          static_cast<int64_t>(*value * static_cast<uint64_t>(factor)),
                          std::exchange(next_, next_ + word.size())};
    }
    return fault("expected a whole number of 64 bits, and after it at most one of ns, us, ms, s, K, M and G");
  }

  Result<Expression> path() {
    const size_t start = next_;
    if (word_at(start).empty()) return fault("expected a name, a number or a string here");
    for (;;) {
      next_ += word_at(next_).size();
      const std::string_view here = text_.substr(next_);
      if (!here.starts_with("->") && here.find_first_of(".[]") != 0) break;
      next_ += here.starts_with("->") ? 2 : 1;
    }
    // The kernel's syntax for a set of CPUs, CPUS{...}, is kept as a single name.
    if (word_at(start) == "CPUS" && text_.substr(next_).starts_with('{'))
      next_ = std::min(text_.find('}', next_), text_.size() - 1) + 1;
    // The kernel's filters need .ustring on a string in user memory. sonde accepts the suffix and drops it.
    std::string_view spelling = text_.substr(start, next_ - start);
    if (spelling.ends_with(".ustring")) spelling = spelling.substr(0, spelling.rfind('.'));
    if (const std::optional<int64_t> code = error_code(spelling))
      return Expression{Form::number, std::string{spelling}, *code, start};
    return Expression{Form::path, std::string{spelling}, 0, start};
  }

  std::string_view text_;
  size_t next_ = 0;
  int parts_ = 0;
};

bool names_variable(const Expression& expression) {
  return (expression.kind == Form::path && expression.spelling != "duration") ||
         std::ranges::any_of(expression.operands, names_variable);
}

void mark_fields(Expression& expression, bool ends_call,
                 const std::function<bool(std::string_view name)>& is_field) {
  if (ends_call && expression.kind == Form::path && expression.spelling == "retval")
    expression.spelling = "ret";
  expression.is_field = expression.kind == Form::path && is_field(expression.variable());
  for (Expression& operand : expression.operands) mark_fields(operand, ends_call, is_field);
}

}  // namespace

std::string_view Expression::variable() const {
  return std::string_view{spelling}.substr(0, spelling.find_first_of("-.["));
}

bool Expression::mentions(std::string_view name) const {
  return (kind == Form::path && !is_field && variable() == name) ||
         std::ranges::any_of(operands, [&](const Expression& operand) { return operand.mentions(name); });
}

bool Expression::is_cast_to_text() const { return kind == Form::cast && is_pointer_to_char(spelling); }

bool Filter::needs_signature() const { return names_variable(root); }

Filter Filter::for_event(std::string_view event,
                         const std::function<bool(std::string_view name)>& is_field) const {
  Filter marked = *this;
  mark_fields(marked.root, event.find("sys_exit") != kNone, is_field);
  return marked;
}

Result<Filter> parse_filter(std::string_view text) {
  auto root = TRY(Parser{text}.parse());
  return Filter{std::string{text}, std::move(root)};
}

std::optional<IntegerLayout> cast_shape(std::string_view type) {
  constexpr std::pair<std::string_view, IntegerLayout> kTypes[] = {{"char", {8, true}},
                                                                   {"short", {16, true}},
                                                                   {"int", {32, true}},
                                                                   {"long", {64, true}},
                                                                   {"unsigned", {32, false}},
                                                                   {"unsigned int", {32, false}},
                                                                   {"unsigned long", {64, false}},
                                                                   {"s8", {8, true}},
                                                                   {"s16", {16, true}},
                                                                   {"s32", {32, true}},
                                                                   {"s64", {64, true}},
                                                                   {"u8", {8, false}},
                                                                   {"u16", {16, false}},
                                                                   {"u32", {32, false}},
                                                                   {"u64", {64, false}}};
  if (is_pointer_to_char(type)) return IntegerLayout{64, false};
  for (const auto& [name, layout] : kTypes) {
    if (name == type) return layout;
  }
  return std::nullopt;
}

bool is_comparison(std::string_view spelling) {
  return std::ranges::count(words_of(kLevels[kComparisons]), spelling) > 0;
}

std::string_view mirrored(std::string_view comparison) {
  constexpr std::pair<std::string_view, std::string_view> kMirrors[] = {
      {"<", ">"}, {">", "<"}, {"<=", ">="}, {">=", "<="}};
  for (const auto& [one, other] : kMirrors) {
    if (one == comparison) return other;
  }
  return comparison;
}

bool asks_about_sign(std::string_view comparison, const Expression& other) {
  if (other.kind != Form::number || other.is_unsigned_number()) return false;
  return other.number < 0 || (other.number == 0 && (comparison == "<" || comparison == ">="));
}

}  // namespace sonde::ir
