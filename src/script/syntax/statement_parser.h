// Reads statements and expressions. The first failure sticks, and from then on the input seems to have ended.
#pragma once

#include <algorithm>

#include "script/syntax/lexer.h"
#include "script/syntax/syntax.h"

namespace sonde::script {

class StatementParser {
 public:
  explicit StatementParser(std::span<const Token> tokens) : tokens_(tokens) {}

  Syntax block();
  Syntax expression();
  // Reads a string, or a number with its sign.
  Syntax literal();

  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  const Token& take();
  bool at_end() const { return peek().kind == Token::Kind::end; }
  bool skip(std::string_view spelling);
  void expect(std::string_view spelling);
  // Takes a name that is not a keyword. `what` describes it for an error.
  const Token& name(std::string_view what);

  void fail(Location where, std::string_view message);
  void fail_expecting(std::string_view what, std::string_view advice = {});
  const Result<void>& status() const { return status_; }

  // Counts nesting, so that deep input cannot overflow the stack. It restores the depth when it goes out of
  // scope.
  class Level {
   public:
    explicit Level(StatementParser& parser);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { parser_.depth_ = before_; }
    void deepen();

   private:
    StatementParser& parser_;
    size_t before_;
  };

 private:
  Syntax statement();
  Syntax loop(const Token& keyword);
  Syntax foreach (const Token& keyword);
  void read_order(Syntax& loop, int64_t column);
  Syntax try_catch(const Token& keyword);
  Syntax variable();
  Syntax choice();
  Syntax binary(size_t rank);
  Syntax membership(size_t rank);
  Syntax unary();
  Syntax suffixed();
  Syntax primary();
  void read_list(std::vector<Syntax>& parts, std::string_view closing);

  std::span<const Token> tokens_;
  size_t next_ = 0;
  size_t depth_ = 0;
  Result<void> status_;
};

}  // namespace sonde::script
