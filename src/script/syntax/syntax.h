// A script as it was written.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "script/syntax/source.h"

namespace sonde::script {

// An expression or a statement. Each form's comment gives its parts.
struct Syntax {
  enum class Form : uint8_t {
    nothing,
    number,
    text,
    name,
    context,  // $word
    special,  // @word(arguments...)
    call,     // word(arguments...)
    index,    // array, keys...
    any,      // The * of a slice.
    member,   // holder->word
    pretty,   // value. The word is the suffix, $ or $$.
    unary,    // It includes the prefixes ++ and --.
    postfix,
    binary,
    assignment,  // It includes <<<.
    choice,      // test, if so, if not. The word is ? or if.
    membership,  // array, keys...
    embedded,
    block,
    loop,       // start, test, step, body
    foreach,    // array or slice, value's name, limit, body, keys' names...
    try_catch,  // body, message's name, handler
    jump,       // The word is next, break, continue or return, which may have a value.
    removal,
  };

  Form form = Form::nothing;
  Location at;
  std::string word;  // In a foreach, this is the extractor to sort by, if one is named.
  std::vector<Syntax> parts;
  int64_t number = 0;  // In a foreach, 1 sorts by value and 1 + N by key N. A negative one sorts downwards.

  bool is(Form kind, std::string_view spelling) const { return form == kind && word == spelling; }
  explicit operator bool() const { return form != Form::nothing; }
};

struct Component {
  std::string name;
  std::variant<std::monostate, int64_t, std::string> argument;

  bool has_argument() const { return argument.index() != 0; }
  const std::string* text() const { return std::get_if<std::string>(&argument); }
  const int64_t* number() const { return std::get_if<int64_t>(&argument); }
};

struct Point {
  std::vector<Component> components;
  Location at;
  bool is_optional = false;
  bool is_sufficient = false;  // If this point exists, those after it are left out.
  Syntax condition;

  std::string text() const;
};

struct ProbeDefinition {
  std::vector<Point> names;  // Empty unless the definition is an alias.
  std::vector<Point> points;
  Syntax body;
  bool is_epilogue = false;
};

enum class ValueType : uint8_t { unknown, number, text, statistics };

struct Parameter {
  std::string name;
  ValueType type = ValueType::unknown;
};

struct FunctionDefinition {
  std::string name;
  Location at;
  ValueType result = ValueType::unknown;
  std::vector<Parameter> parameters;
  int64_t priority = 1;
  Syntax body;
  bool is_private = false;
};

struct GlobalDefinition {
  std::string name;
  Location at;
  std::optional<int64_t> size;
  bool wraps = false;
  Syntax initial;
  bool is_private = false;
};

struct File {
  const Source* source = nullptr;
  std::vector<GlobalDefinition> globals;
  std::vector<FunctionDefinition> functions;
  std::vector<ProbeDefinition> probes;
  std::vector<ProbeDefinition> aliases;
  std::optional<Location> embedded;  // The first C outside any function.
};

// These return source text that parses to the same syntax.
std::string text_of(const Syntax& syntax);
std::string text_of(const File& file);

}  // namespace sonde::script
