#include "script/syntax/parser.h"

#include "base/text.h"
#include "script/syntax/statement_parser.h"

namespace sonde::script {
namespace {

using Kind = Token::Kind;

constexpr size_t kMostPoints = 10'000;

class FileParser : StatementParser {
 public:
  using StatementParser::StatementParser;

  Result<File> parse() {
    while (!at_end()) definition();
    file_.source = peek().at.source;
    TRY(status());
    return std::move(file_);
  }

 private:
  void definition() {
    if (skip(";")) return;
    if (skip("probe")) return probe();
    if (peek().kind == Kind::embedded) {
      file_.embedded = file_.embedded.value_or(take().at);
      return;
    }
    const bool is_private = skip("private");
    if (skip("function")) return function(is_private);
    if (skip("global") || is_private) return globals(is_private);
    const std::vector<std::string> keywords{"probe", "global", "function", "private"};
    fail_expecting("probe, global or function", did_you_mean(near_matches(peek().text, keywords)));
  }

  void globals(bool is_private) {
    do {
      const Token& named = name("a variable's name");
      GlobalDefinition global{named.text, named.at};
      global.is_private = is_private;
      global.wraps = skip("%");
      if (skip("[")) {
        if (peek().kind != Kind::number) fail_expecting("the array's size");
        global.size = take().number;
        expect("]");
      } else if (!global.wraps && skip("=")) {
        global.initial = literal();
      }
      file_.globals.push_back(std::move(global));
    } while (skip(","));
  }

  ValueType type() {
    if (!skip(":")) return ValueType::unknown;
    if (skip("string")) return ValueType::text;
    if (!skip("long")) fail_expecting("long or string");
    return ValueType::number;
  }

  void function(bool is_private) {
    const Token& named = name("a function's name");
    FunctionDefinition made{named.text, named.at, type()};
    made.is_private = is_private;
    expect("(");
    while (!at_end() && !peek().is(")")) {
      if (!made.parameters.empty()) expect(",");
      made.parameters.push_back({name("a parameter's name").text, type()});
    }
    expect(")");
    if (skip(":")) made.priority = literal().number;
    made.body = peek().kind == Kind::embedded ? Syntax{Syntax::Form::embedded, take().at} : block();
    file_.functions.push_back(std::move(made));
  }

  void probe() {
    ProbeDefinition made;
    made.points = points();
    made.is_epilogue = peek().is("+=");
    if (skip("=") || skip("+=")) made.names = std::exchange(made.points, points());
    made.body = block();
    if (made.names.empty()) {
      file_.probes.push_back(std::move(made));
    } else {
      file_.aliases.push_back(std::move(made));
    }
  }

  std::vector<Point> points() {
    Level level{*this};
    level.deepen();
    std::vector<Point> all;
    do {
      std::vector<Point> these = alternatives();
      const bool is_sufficient = skip("!");
      const bool is_optional = is_sufficient || skip("?");
      Syntax condition;
      if (skip("if")) {
        expect("(");
        condition = expression();
        expect(")");
      }
      for (Point& point : these) {
        point.is_sufficient |= is_sufficient;
        point.is_optional |= is_optional;
        if (condition) point.condition = condition;
        all.push_back(std::move(point));
      }
    } while (skip(","));
    return all;
  }

  // Returns a point for each combination of the alternatives in braces.
  std::vector<Point> alternatives() {
    std::vector<Point> heads{{{}, peek().at}};
    do {
      std::vector<Point> tails(1);
      if (skip("{")) {
        tails = points();
        expect("}");
      } else {
        tails[0].components.push_back(component());
      }
      if (heads.size() * tails.size() > kMostPoints)
        fail(heads[0].at, "these braces make too many probe points");
      if (!status()) break;
      std::vector<Point> longer;
      for (const Point& head : heads) {
        for (const Point& tail : tails) {
          Point& point = longer.emplace_back(head);
          point.components.insert(point.components.end(), tail.components.begin(), tail.components.end());
          point.is_optional |= tail.is_optional;
          point.is_sufficient |= tail.is_sufficient;
          if (tail.condition) point.condition = tail.condition;
        }
      }
      heads = std::move(longer);
    } while (skip("."));
    return heads;
  }

  Component component() {
    const auto is_piece = [&] {
      return peek().kind == Kind::word || peek().kind == Kind::number || peek().is("*");
    };
    if (!is_piece() || peek().kind == Kind::number) fail_expecting("a probe point");
    Component made{take().text};
    while (is_piece() && !peek().is_spaced) made.name += take().text;
    if (!skip("(")) return made;
    const Syntax argument = literal();
    if (argument.form == Syntax::Form::text) {
      made.argument = argument.word;
    } else {
      made.argument = argument.number;
    }
    expect(")");
    return made;
  }

  File file_;
};

}  // namespace

Result<File> parse_file(std::span<const Token> tokens) { return FileParser{tokens}.parse(); }

}  // namespace sonde::script
