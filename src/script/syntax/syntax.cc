#include "script/syntax/syntax.h"

#include <span>

#include "script/syntax/lexer.h"

namespace sonde::script {
namespace {

using Form = Syntax::Form;

template <typename Range, typename Text>
std::string joined(const Range& all, std::string_view separator, Text text) {
  std::string out;
  for (const auto& one : all) out += fmt::format("{}{}", &one == &*all.begin() ? "" : separator, text(one));
  return out;
}

std::string list_of(std::span<const Syntax> all) {
  return joined(all, ", ", [](const Syntax& one) { return text_of(one); });
}

std::string operand(const Syntax& syntax) {
  const bool is_compound = syntax.form >= Form::unary || (syntax.form == Form::number && syntax.number < 0);
  return is_compound ? "(" + text_of(syntax) + ")" : text_of(syntax);
}

std::string block_of(std::span<const Syntax> statements) {
  std::string out = "{";
  for (const Syntax& statement : statements) {
    const std::string text = text_of(statement);
    for (const char c : "\n" + text) out += c == '\n' ? "\n  " : std::string{c};
    if (!text.ends_with('}')) out += ';';
  }
  return out + "\n}";
}

std::string body_of(const Syntax& body) {
  return body.form == Form::block ? text_of(body) : block_of({&body, 1});
}

std::string foreach_text(const Syntax& loop) {
  const std::vector<Syntax>& parts = loop.parts;
  const auto order = [&](int64_t column) {
    return loop.number == column ? "+" : loop.number == -column ? "-" : "";
  };
  const std::span keys = std::span{parts}.subspan(4);
  return fmt::format(
      "foreach ({}[{}] in {}{}{}{}) {}", parts[1] ? parts[1].word + " = " : "",
      joined(keys, ", ", [&](const Syntax& key) { return key.word + order(&key - keys.data() + 2); }),
      text_of(parts[0]), loop.word.empty() ? "" : " " + loop.word, order(1),
      parts[2] ? " limit " + text_of(parts[2]) : "", body_of(parts[3]));
}

std::string points_of(const std::vector<Point>& points) {
  return joined(points, ", ", [](const Point& point) {
    std::string text = point.text();
    if (point.is_sufficient) {
      text += '!';
    } else if (point.is_optional) {
      text += '?';
    }
    if (point.condition) text += fmt::format(" if ({})", text_of(point.condition));
    return text;
  });
}

const char* suffix_of(ValueType type) {
  return type == ValueType::number ? ":long" : type == ValueType::text ? ":string" : "";
}

}  // namespace

std::string Point::text() const {
  return joined(components, ".", [](const Component& one) {
    if (!one.has_argument()) return one.name;
    return fmt::format("{}({})", one.name,
                       one.text() != nullptr ? literal_of(*one.text()) : std::to_string(*one.number()));
  });
}

std::string text_of(const Syntax& syntax) {
  const std::span<const Syntax> parts = syntax.parts;
  const std::string& word = syntax.word;
  switch (syntax.form) {
    case Form::number: return std::to_string(syntax.number);
    case Form::text: return literal_of(word);
    case Form::special:
    case Form::call: return fmt::format("{}({})", word, list_of(parts));
    case Form::index: return fmt::format("{}[{}]", operand(parts[0]), list_of(parts.subspan(1)));
    case Form::member: return operand(parts[0]) + "->" + word;
    case Form::unary: return word + operand(parts[0]);
    case Form::pretty:
    case Form::postfix: return operand(parts[0]) + word;
    case Form::binary:
    case Form::assignment: return fmt::format("{} {} {}", operand(parts[0]), word, operand(parts[1]));
    case Form::choice:
      if (word == "?")
        return fmt::format("{} ? {} : {}", operand(parts[0]), operand(parts[1]), operand(parts[2]));
      return fmt::format("if ({}) {}{}", text_of(parts[0]), body_of(parts[1]),
                         parts[2] ? " else " + body_of(parts[2]) : "");
    case Form::membership: return fmt::format("[{}] in {}", list_of(parts.subspan(1)), text_of(parts[0]));
    case Form::embedded: return "%{ %}";
    case Form::block: return block_of(parts);
    case Form::loop:
      return fmt::format("for ({}; {}; {}) {}", text_of(parts[0]), text_of(parts[1]), text_of(parts[2]),
                         body_of(parts[3]));
    case Form::foreach: return foreach_text(syntax);
    case Form::try_catch:
      return fmt::format("try {} catch {}{}", body_of(parts[0]), parts[1] ? "(" + parts[1].word + ") " : "",
                         body_of(parts[2]));
    case Form::jump:
    case Form::removal: return parts.empty() ? word : word + " " + text_of(parts[0]);
    default: return word;
  }
}

std::string text_of(const File& file) {
  std::string out;
  for (const GlobalDefinition& global : file.globals) {
    out += fmt::format("{}global {}{}{}{}\n", global.is_private ? "private " : "", global.name,
                       global.wraps ? "%" : "", global.size ? fmt::format("[{}]", *global.size) : "",
                       global.initial ? " = " + text_of(global.initial) : "");
  }
  for (const FunctionDefinition& function : file.functions) {
    out += fmt::format("{}function {}{}({}){} {}\n", function.is_private ? "private " : "", function.name,
                       suffix_of(function.result),
                       joined(function.parameters, ", ",
                              [](const Parameter& one) { return one.name + suffix_of(one.type); }),
                       function.priority != 1 ? fmt::format(":{}", function.priority) : "",
                       text_of(function.body));
  }
  for (const ProbeDefinition& alias : file.aliases)
    out += fmt::format("probe {} {} {} {}\n", points_of(alias.names), alias.is_epilogue ? "+=" : "=",
                       points_of(alias.points), text_of(alias.body));
  for (const ProbeDefinition& probe : file.probes)
    out += fmt::format("probe {} {}\n", points_of(probe.points), text_of(probe.body));
  return out;
}

}  // namespace sonde::script
