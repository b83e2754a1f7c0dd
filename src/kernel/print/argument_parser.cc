#include "kernel/print/argument_parser.h"

#include "kernel/print/argument_builder.h"
#include "kernel/print/conversion.h"

namespace sonde::print {
namespace {

using Op = Argument::Op;

struct Operator {
  std::string_view spelling;
  int precedence;
  Op op;
};
constexpr Operator kOperators[] = {
    {"||", 1, Op::logical_or},  {"&&", 2, Op::logical_and}, {"|", 3, Op::bit_or},
    {"^", 4, Op::bit_xor},      {"&", 5, Op::bit_and},      {"==", 6, Op::equal},
    {"!=", 6, Op::unequal},     {"<", 7, Op::less},         {"<=", 7, Op::at_most},
    {">", 7, Op::greater},      {">=", 7, Op::at_least},    {"<<", 8, Op::shift_left},
    {">>", 8, Op::shift_right}, {"+", 9, Op::sum},          {"-", 9, Op::difference},
    {"*", 10, Op::product},     {"/", 10, Op::quotient},    {"%", 10, Op::remainder}};

// The helpers that take the name of a field.
constexpr std::pair<std::string_view, Op> kGetters[] = {
    {"str", Op::field},      {"dynamic_array", Op::field},
    {"sockaddr", Op::field}, {"dynamic_array_len", Op::length},
    {"bitmask", Op::mask},   {"cpumask", Op::bit_list}};

bool is_name(std::string_view token) {
  return !token.empty() && is_identifier_character(token.front()) && token.find_first_of("0123456789") != 0;
}

size_t token_length(std::string_view text) {
  size_t length = 1;
  if (text.front() == '"' || text.front() == '\'') {
    for (; length < text.size() && text[length] != text.front(); ++length)
      length += text[length] == '\\' ? 1 : 0;
    return length + 1;
  }
  while (length < text.size() && is_identifier_character(text.front()) &&
         is_identifier_character(text[length]))
    ++length;
  for (const std::string_view pair : {"->", "||", "&&", "==", "!=", "<=", ">=", "<<", ">>"}) {
    if (text.starts_with(pair)) return 2;
  }
  return length;
}

// A recursive-descent parser. After an error peek() finds no more tokens, which ends every loop.
class Parser {
 public:
  Parser(std::string_view text, std::span<const RecordField> fields, const Tables& tables)
      : build_(fields, tables) {
    while (!(text = trimmed(text)).empty()) {
      tokens_.push_back(text.substr(0, token_length(text)));
      text.remove_prefix(tokens_.back().size());
    }
  }

  std::optional<ParsedFormat> parse() {
    if (!peek().starts_with('"')) return std::nullopt;
    ParsedFormat made{strings()};
    while (take(",")) made.arguments.push_back(choice());
    return has_failed_ || next_ < tokens_.size() ? std::nullopt : std::optional{std::move(made)};
  }

 private:
  std::string_view peek(size_t ahead = 0) const {
    return !has_failed_ && next_ + ahead < tokens_.size() ? tokens_[next_ + ahead] : "";
  }
  std::string_view take() {
    const std::string_view token = peek();
    has_failed_ |= token.empty();
    ++next_;
    return token;
  }
  bool take(std::string_view token) { return peek() == token && !take().empty(); }
  void expect(std::string_view token) { has_failed_ |= !take(token); }
  Argument failure() {
    has_failed_ = true;
    return {};
  }

  // Limits the depth of the parser's recursion, and so of every later walk over the tree.
  class Level {
   public:
    explicit Level(Parser& parser) : parser_(parser), outer_(parser.depth_) { deepen(); }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { parser_.depth_ = outer_; }
    void deepen() { parser_.has_failed_ |= ++parser_.depth_ > 400; }

   private:
    Parser& parser_;
    int outer_;
  };

  std::string strings() {
    std::string joined;
    while (peek().starts_with('"')) {
      const std::string_view token = take();
      joined += unescaped(token.substr(1, token.size() - 2));
    }
    return joined;
  }

  Argument choice() {
    const Level level{*this};
    Argument test = binary(1);
    if (!take("?")) return test;
    Argument chosen = choice();
    expect(":");
    return build_.choice(std::move(test), std::move(chosen), choice());
  }

  Argument binary(int lowest) {
    Level level{*this};
    Argument left = unary();
    for (;; level.deepen()) {
      const Operator* found = std::ranges::find(kOperators, peek(), &Operator::spelling);
      if (found == std::end(kOperators) || found->precedence < lowest) return left;
      take();
      left = build_.operation(found->op, std::move(left), binary(found->precedence + 1));
    }
  }

  // Takes a type name in parentheses, as in a cast or a sizeof, if one comes next.
  std::optional<std::string> take_type(bool needs_operand) {
    std::string type;
    size_t count = 1;
    for (; is_name(peek(count)) || (peek(count) == "*" && count > 1); ++count) {
      if (type.ends_with('*') && peek(count) != "*" && peek(count) != "const") return std::nullopt;
      type.append(type.empty() ? "" : " ").append(peek(count));
    }
    if (peek() != "(" || peek(count) != ")" || type.empty() || type == "REC") return std::nullopt;
    const std::string_view after = peek(count + 1);
    const bool is_sure = count > 2 || type.ends_with("_t") || build_.size_of(type);
    if (needs_operand && !is_sure && after.find_first_of("(~!'\"0123456789") != 0 && !is_name(after))
      return std::nullopt;
    next_ += count + 1;
    return type;
  }

  Argument unary() {
    Level level{*this};
    if (const std::optional<std::string> type = take_type(true)) return build_.cast(*type, unary());
    if (take("&") || take("+")) return unary();
    if (take("*")) return build_.element(unary(), build_.constant("0"));
    for (const auto& [spelling, op] :
         {std::pair{"-", Op::difference}, {"!", Op::logical_not}, {"~", Op::complement}}) {
      if (take(spelling)) return build_.operation(op, build_.constant("0"), unary());
    }
    Argument made = primary();
    for (; take("["); level.deepen()) {
      made = build_.element(std::move(made), choice());
      expect("]");
    }
    return made;
  }

  Argument named_field(Op op) {
    const std::optional<Argument> field = build_.field(op, take());
    return field ? *field : failure();
  }

  Argument primary() {
    if (peek().starts_with('"')) return build_.literal(strings());
    const bool is_wrapped_record = peek() == "(" && peek(1) == "REC" && peek(2) == ")";
    if (is_wrapped_record || peek() == "REC") {
      next_ += is_wrapped_record ? 3 : 1;
      expect("->");
      return named_field(Op::field);
    }
    const std::string_view token = take();
    if (token.starts_with('\''))
      return build_.constant(std::to_string(unescaped(token.substr(1)).c_str()[0]));
    if (token == "sizeof") return size();
    const bool is_call = is_name(token) && take("(");
    if (token != "(" && !is_call)
      return !token.empty() && is_identifier_character(token.front()) ? build_.constant(token) : failure();
    Argument made = is_call ? call(token) : choice();
    expect(")");
    return made;
  }

  Argument size() {
    const std::optional<std::string> type = take_type(false);
    const Argument operand = type ? Argument{} : unary();
    const RecordField* field = operand.sole_field();
    std::optional<uint32_t> bytes;
    if (type) bytes = build_.size_of(*type);
    if (field != nullptr) bytes = field->size;
    return bytes ? build_.constant(fmt::format("{}UL", *bytes)) : failure();
  }

  Argument next_argument() {
    expect(",");
    return choice();
  }

  // Parses the arguments of a call to one of the kernel's helpers, such as __print_flags.
  Argument call(std::string_view name) {
    for (const auto& [ending, op] : kGetters) {
      if (name == fmt::format("__get_{}", ending) || name == fmt::format("__get_rel_{}", ending))
        return named_field(op);
    }
    if (name == "__print_dynamic_array") {
      Argument array = named_field(Op::field);
      Argument count{.op = Op::length, .field = array.field};
      return build_.joined(Op::array, {std::move(array), std::move(count), next_argument()});
    }
    Argument first = choice();
    if (name == "__builtin_expect") {
      next_argument();
      return first;
    }
    if (name.starts_with("__print_flags") || name.starts_with("__print_symbolic"))
      return table(name.starts_with("__print_flags") ? Op::flags : Op::symbolic, std::move(first));
    if (name == "__print_hex" || name == "__print_hex_str")
      return build_.joined(name == "__print_hex" ? Op::spaced_hex : Op::hex,
                           {std::move(first), next_argument()});
    if (name == "__print_array")
      return build_.joined(Op::array, {std::move(first), next_argument(), next_argument()});
    // As in __print_u32_array.
    const std::optional<uint32_t> each =
        name.starts_with("__print_") && name.ends_with("_array") && name.size() > 14
            ? build_.size_of(name.substr(8, name.size() - 14))
            : std::nullopt;
    if (!each) return failure();
    return build_.joined(Op::array,
                         {std::move(first), next_argument(), build_.constant(std::to_string(*each))});
  }

  Argument table(Op op, Argument subject) {
    Argument made = build_.joined(op, {std::move(subject)});
    if (op == Op::flags) made.text = next_argument().text;
    while (take(",") && take("{")) {
      if (take("}")) continue;
      const Argument value = choice();
      const Argument name = next_argument();
      expect("}");
      if (value.op == Op::constant && value.text.empty() && name.op == Op::literal)
        made.names.push_back({static_cast<int64_t>(value.value), name.text});
    }
    return made;
  }

  ArgumentBuilder build_;
  std::vector<std::string_view> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
  bool has_failed_ = false;
};

}  // namespace

std::optional<ParsedFormat> parse_format(std::string_view text, std::span<const RecordField> fields,
                                         const Tables& tables) {
  return Parser{text, fields, tables}.parse();
}

}  // namespace sonde::print
