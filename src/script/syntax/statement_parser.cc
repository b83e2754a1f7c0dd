#include "script/syntax/statement_parser.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace sonde::script {
namespace {

using Form = Syntax::Form;
using Kind = Token::Kind;

constexpr size_t kDeepest = 500;

// The binary operators by precedence, from the loosest to the tightest. The empty entry stands for `in`.
constexpr std::array<std::string_view, 11> kRanks = {
    " || ",        " && ", " | ",   " ^ ",    " & ", "", " == != < <= > >= =~ !~ ",
    " << >> >>> ", " . ",  " + - ", " * / % "};
constexpr std::string_view kAssignments = " = <<< += -= *= /= %= &= |= ^= .= <<= >>= >>>= ";
constexpr std::string_view kKeywords =
    " probe global private function if else for foreach in limit return delete while break continue next "
    "string long try catch ";

bool is_among(const Token& token, std::string_view spellings) {
  if (token.kind != Kind::sign && token.kind != Kind::word) return false;
  for (size_t at = 0; (at = spellings.find(token.text, at + 1)) != std::string_view::npos;) {
    if (spellings[at - 1] == ' ' && spellings[at + token.text.size()] == ' ') return true;
  }
  return false;
}

template <typename... Parts>
Syntax make(Form form, const Token& token, Parts... parts) {
  Syntax made{form, token.at, token.text};
  (made.parts.push_back(std::move(parts)), ...);
  return made;
}

// The lexer takes the $ that asks for a whole structure as part of the name.
Syntax with_pretty(Syntax named) {
  const size_t end = named.word.find_last_not_of('$') + 1;
  if (end == 0 || end == named.word.size()) return named;
  Syntax pretty{Form::pretty, named.at, named.word.substr(end)};
  named.word.resize(end);
  pretty.parts.push_back(std::move(named));
  return pretty;
}

}  // namespace

StatementParser::Level::Level(StatementParser& parser) : parser_(parser), before_(parser.depth_) {}

void StatementParser::Level::deepen() {
  if (++parser_.depth_ > kDeepest)
    parser_.fail(parser_.peek().at, fmt::format("this nests more than {} deep", kDeepest));
}

const Token& StatementParser::take() {
  const Token& token = peek();
  ++next_;
  return token;
}

bool StatementParser::skip(std::string_view spelling) {
  const bool found = peek().is(spelling);
  if (found) take();
  return found;
}

void StatementParser::expect(std::string_view spelling) {
  if (!skip(spelling)) fail_expecting(fmt::format("'{}'", spelling));
}

const Token& StatementParser::name(std::string_view what) {
  if (peek().kind != Kind::word || !is_identifier_character(peek().text[0])) fail_expecting(what);
  if (is_among(peek(), kKeywords)) fail_expecting(what, ", which is a keyword");
  return take();
}

void StatementParser::fail(Location where, std::string_view message) {
  if (status_) status_ = describe_error_at(where, message);
  next_ = tokens_.size();
}

void StatementParser::fail_expecting(std::string_view what, std::string_view advice) {
  const Token& found = peek();
  std::string described = found.kind == Kind::text ? "a string" : "'" + found.text + "'";
  if (at_end()) described = "the end of the script";
  fail(found.at, fmt::format("expected {}, and found {}{}", what, described, advice));
}

Syntax StatementParser::block() {
  const Token& opening = peek();
  Syntax block = make(Form::block, opening);
  expect("{");
  while (!at_end() && !peek().is("}") && !is_among(peek(), " probe function global ")) {
    if (Syntax one = statement()) block.parts.push_back(std::move(one));
  }
  if (!skip("}")) fail(opening.at, "this '{' is never closed");
  return block;
}

Syntax StatementParser::statement() {
  Level level{*this};
  level.deepen();
  const Token& first = peek();
  if (first.is("{")) return block();
  if (skip(";")) return {};
  if (skip("for") || skip("while")) return loop(first);
  if (skip("foreach")) return foreach (first);
  if (skip("try")) return try_catch(first);
  Syntax made = make(Form::jump, first);
  if (skip("if")) {
    made.form = Form::choice;
    expect("(");
    made.parts.push_back(expression());
    expect(")");
    made.parts.push_back(statement());
    if (peek().is(";") && peek(1).is("else")) take();
    made.parts.push_back(skip("else") ? statement() : Syntax{});
    return made;
  }
  if (skip("return")) {
    if (!is_among(peek(), " ; } ") && !is_among(peek(), kKeywords)) made.parts.push_back(expression());
  } else if (skip("delete")) {
    made = make(Form::removal, first, suffixed());
  } else if (!skip("next") && !skip("break") && !skip("continue")) {
    made = expression();
  }
  skip(";");
  return made;
}

Syntax StatementParser::loop(const Token& keyword) {
  Syntax made = make(Form::loop, keyword);
  made.parts.resize(4);
  expect("(");
  if (keyword.is("while")) {
    made.parts[1] = expression();
    expect(")");
  }
  for (size_t i = 0; keyword.is("for") && i < 3; ++i) {
    const char* after = i < 2 ? ";" : ")";
    if (!peek().is(after)) made.parts[i] = expression();
    expect(after);
  }
  made.parts[3] = statement();
  return made;
}

Syntax StatementParser::variable() { return make(Form::name, name("a variable's name")); }

void StatementParser::read_order(Syntax& loop, int64_t column) {
  if (!is_among(peek(), " + - ")) return;
  if (loop.number != 0) return fail(peek().at, "a foreach sorts by only one column");
  loop.number = take().is("+") ? column : -column;
}

Syntax StatementParser::foreach (const Token& keyword) {
  Syntax made{Form::foreach, keyword.at};
  made.parts.resize(4);
  expect("(");
  if (peek(1).is("=")) {
    made.parts[1] = variable();
    take();
  }
  const bool has_brackets = skip("[");
  do {
    made.parts.push_back(variable());
    read_order(made, std::ssize(made.parts) - 3);
  } while (has_brackets && skip(","));
  if (has_brackets) expect("]");
  expect("in");
  made.parts[0] = suffixed();
  if (peek().kind == Kind::word && peek().text.starts_with('@')) made.word = take().text;
  read_order(made, 1);
  if (!made.word.empty() && std::abs(made.number) != 1) fail_expecting("+ or -");
  if (skip("limit")) made.parts[2] = expression();
  expect(")");
  made.parts[3] = statement();
  return made;
}

Syntax StatementParser::try_catch(const Token& keyword) {
  Syntax made = make(Form::try_catch, keyword, block(), Syntax{});
  expect("catch");
  if (skip("(")) {
    made.parts[1] = variable();
    expect(")");
  }
  made.parts.push_back(block());
  return made;
}

Syntax StatementParser::expression() {
  Level level{*this};
  level.deepen();
  Syntax left = choice();
  if (!is_among(peek(), kAssignments)) return left;
  const Token& sign = take();
  return make(Form::assignment, sign, std::move(left), expression());
}

Syntax StatementParser::choice() {
  Syntax test = binary(0);
  if (!peek().is("?")) return test;
  Syntax made = make(Form::choice, take(), std::move(test));
  made.parts.push_back(expression());
  expect(":");
  made.parts.push_back(expression());
  return made;
}

Syntax StatementParser::binary(size_t rank) {
  if (rank == kRanks.size()) return unary();
  if (kRanks[rank].empty()) return membership(rank);
  Level level{*this};
  Syntax left = binary(rank + 1);
  while (peek().kind == Kind::sign && is_among(peek(), kRanks[rank])) {
    level.deepen();
    const Token& sign = take();
    left = make(Form::binary, sign, std::move(left), binary(rank + 1));
  }
  return left;
}

Syntax StatementParser::membership(size_t rank) {
  std::vector<Syntax> parts(1);
  if (skip("[")) {
    read_list(parts, "]");
  } else {
    Syntax only = binary(rank + 1);
    if (!peek().is("in")) return only;
    parts.push_back(std::move(only));
  }
  Syntax made = make(Form::membership, peek());
  expect("in");
  parts[0] = variable();
  made.parts = std::move(parts);
  return made;
}

Syntax StatementParser::unary() {
  const Token& first = peek();
  if (first.is("-") && peek(1).kind == Kind::number) return literal();
  if (is_among(first, " + - ! ~ & ++ -- ")) {
    Level level{*this};
    level.deepen();
    take();
    return make(Form::unary, first, unary());
  }
  Syntax operand = suffixed();
  const bool can_change = operand.form == Form::name || operand.form == Form::index ||
                          operand.form == Form::context || operand.form == Form::member;
  return can_change && is_among(peek(), " ++ -- ") ? make(Form::postfix, take(), std::move(operand))
                                                   : std::move(operand);
}

Syntax StatementParser::suffixed() {
  Level level{*this};
  for (Syntax left = primary();; level.deepen()) {
    if (skip("->")) {
      if (peek().kind != Kind::word) fail_expecting("a field's name");
      left = with_pretty(make(Form::member, take(), std::move(left)));
    } else if (peek().is("[") && left.form != Form::number && left.form != Form::text) {
      Syntax indexed{Form::index, left.at};
      indexed.parts.push_back(std::move(left));
      take();
      read_list(indexed.parts, "]");
      left = std::move(indexed);
    } else if (is_among(peek(), " $ $$ ")) {
      left = make(Form::pretty, take(), std::move(left));
    } else {
      return left;
    }
  }
}

Syntax StatementParser::literal() {
  Syntax made{peek().kind == Kind::text ? Form::text : Form::number, peek().at};
  while (peek().kind == Kind::text) made.word += take().text;
  if (made.form == Form::text) return made;
  const bool is_negative = skip("-");
  if (peek().kind != Kind::number) fail_expecting("a number or a string");
  const auto magnitude = static_cast<uint64_t>(take().number);
  made.number = static_cast<int64_t>(is_negative ? -magnitude : magnitude);
  return made;
}

Syntax StatementParser::primary() {
  const Token& first = peek();
  if (first.kind == Kind::number || first.kind == Kind::text) return literal();
  if (first.kind == Kind::embedded) return make(Form::embedded, take());
  if (skip("(")) {
    Syntax inner = expression();
    expect(")");
    return inner;
  }
  if (first.kind == Kind::word && first.text.starts_with('$'))
    return with_pretty(make(Form::context, take()));
  const bool is_special = first.kind == Kind::word && first.text.starts_with('@');
  Syntax made = is_special ? make(Form::special, take()) : make(Form::name, name("an expression"));
  if (!skip("(")) return made;
  if (!is_special) made.form = Form::call;
  if (!skip(")")) read_list(made.parts, ")");
  return made;
}

void StatementParser::read_list(std::vector<Syntax>& parts, std::string_view closing) {
  do {
    parts.push_back(closing == "]" && peek().is("*") ? make(Form::any, take()) : expression());
  } while (skip(","));
  if (!skip(closing)) fail_expecting(fmt::format("',' or '{}'", closing));
}

}  // namespace sonde::script
