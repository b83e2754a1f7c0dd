#include "script/syntax/preprocessor.h"

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "kernel/running_kernel.h"
#include "port/machine.h"

namespace sonde::script {
namespace {

using Kind = Token::Kind;
using Tokens = std::span<const Token>;
using Bindings = std::map<std::string, std::vector<Token>, std::less<>>;

constexpr size_t kDeepestMacros = 100;

// A long string counts for the room that it takes.
size_t weight_of(const Token& token) { return 1 + token.text.size() / sizeof token; }

// Takes the tokens up to the first of `stops` that no bracket encloses, and leaves that one in `rest`.
Result<Tokens> take_until(Tokens& rest, std::initializer_list<std::string_view> stops, const Token& opening) {
  const bool in_list = *stops.begin() == ",";
  size_t depth = 0;
  for (size_t i = 0; i < rest.size(); ++i) {
    const Token& token = rest[i];
    if (depth == 0 && std::ranges::any_of(stops, [&](std::string_view stop) { return token.is(stop); }))
      return std::exchange(rest, rest.subspan(i)).first(i);
    depth += token.is("%(") || (in_list && (token.is("(") || token.is("[") || token.is("{")));
    depth -= depth > 0 && (token.is("%)") || (in_list && (token.is(")") || token.is("]") || token.is("}"))));
  }
  return error_at(opening.at, "this {} lacks its {}", opening.text, *(stops.end() - 1));
}

bool skip(Tokens& rest, std::string_view sign) {
  const bool found = !rest.empty() && rest.front().is(sign);
  if (found) rest = rest.subspan(1);
  return found;
}

Result<std::vector<Tokens>> take_arguments(Tokens& rest, const Token& name) {
  std::vector<Tokens> arguments;
  if (!skip(rest, "(")) return arguments;
  while (!skip(rest, ")")) {
    arguments.push_back(TRY(take_until(rest, {",", ")"}, name)));
    skip(rest, ",");
  }
  return arguments;
}

Result<std::string> text_of(const Token& token) {
  if (token.kind != Kind::word) return token.text;
  const std::string release = RunningKernel::release();
  if (token.is("kernel_vr")) return release;
  if (token.is("kernel_v")) return release.substr(0, release.find_first_of("-+"));
  if (token.is("systemtap_v")) return std::string{kLanguageVersion};
  if (token.is("arch")) return std::string{port::kUname};
  if (token.is("runtime")) return std::string{"kernel"};
  if (token.is("systemtap_privilege")) return std::string{"stapdev"};
  if (token.is("guru_mode")) return std::string{"0"};
  if (!token.text.starts_with("CONFIG_"))
    return error_at(
        token.at, "a conditional tests kernel_v, kernel_vr, arch, systemtap_v, CONFIG_ options and literals");
  Result<std::string> value = RunningKernel::option(token.text);
  return value ? value : error_at(token.at, "{}", value.error().message);
}

Result<bool> compare(const Token& left, const Token& sign, const Token& right) {
  for (const Token* token : {&left, &right}) {
    if (token->kind == Kind::invalid) return error_at(token->at, "{}", token->text);
  }
  const std::string a = TRY(text_of(left));
  const std::string b = TRY(text_of(right));
  int order = left.kind == Kind::word ? ::strverscmp(a.c_str(), b.c_str()) : a.compare(b);
  if (right.kind == Kind::number) {
    const int64_t number = left.kind == Kind::number ? left.number : std::strtoll(a.c_str(), nullptr, 0);
    order = number < right.number ? -1 : number > right.number;
  } else if (left.kind == Kind::word && (sign.is("==") || sign.is("!="))) {
    order = glob_matches(b, a) ? 0 : 1;
  }
  if (sign.is("==") || sign.is("!=")) return (order == 0) == sign.is("==");
  if (sign.is("<") || sign.is(">=")) return (order < 0) == sign.is("<");
  if (sign.is(">") || sign.is("<=")) return (order > 0) == sign.is(">");
  return error_at(sign.at, "expected a comparison here");
}

Result<bool> holds(Tokens test, const Token& opening) {
  bool any = false;
  for (bool all = true;;) {
    if (test.size() < 3)
      return error_at(opening.at, "a conditional begins with a comparison, such as $# > 1");
    if (all && !any) all = TRY(compare(test[0], test[1], test[2]));
    test = test.subspan(3);
    if (test.empty()) return any || all;
    if (skip(test, "||")) {
      any |= std::exchange(all, true);
    } else if (!skip(test, "&&")) {
      return error_at(test.front().at, "expected &&, || or %? here");
    }
  }
}

class Preprocessor {
 public:
  Preprocessor(const Macros& shared, Macros& own) : shared_(shared), own_(own) {}

  Result<void> expand(Tokens rest, const Bindings& bound, size_t depth, std::vector<Token>& out) {
    while (!rest.empty()) {
      const Token& token = std::exchange(rest, rest.subspan(1)).front();
      if (depth > kDeepestMacros)
        return error_at(token.at, "macros and conditionals nest more than {} deep", kDeepestMacros);
      steps_ += weight_of(token);
      if (steps_ > kMostTokens)
        return error_at(token.at, "the script expands to more than {} tokens", grouped(kMostTokens));
      if (token.is("%(")) {
        TRY(choose(token, rest, bound, depth + 1, out));
      } else if (token.kind != Kind::word || !token.text.starts_with('@')) {
        out.push_back(token);
      } else if (token.is("@define")) {
        TRY(define(token, rest));
      } else if (const auto argument = bound.find(token.text); argument != bound.end()) {
        for (const Token& one : argument->second) steps_ += weight_of(one);
        out.insert(out.end(), argument->second.begin(), argument->second.end());
      } else {
        TRY(invoke(token, rest, bound, depth + 1, out));
      }
    }
    return {};
  }

 private:
  Result<void> choose(const Token& opening, Tokens& rest, const Bindings& bound, size_t depth,
                      std::vector<Token>& out) {
    std::vector<Token> test;
    TRY(expand(TRY(take_until(rest, {"%?"}, opening)), bound, depth, test));
    skip(rest, "%?");
    const Tokens first = TRY(take_until(rest, {"%:", "%)"}, opening));
    const Tokens second = skip(rest, "%:") ? TRY(take_until(rest, {"%)"}, opening)) : Tokens{};
    skip(rest, "%)");
    return expand(TRY(holds(test, opening)) ? first : second, bound, depth, out);
  }

  Result<void> define(const Token& keyword, Tokens& rest) {
    if (rest.empty() || rest.front().kind != Kind::word) return error_at(keyword.at, "@define needs a name");
    const Token& name = std::exchange(rest, rest.subspan(1)).front();
    Macro macro;
    for (const Tokens parameter : TRY(take_arguments(rest, name))) {
      if (parameter.size() != 1 || parameter[0].kind != Kind::word)
        return error_at(name.at, "a macro's parameters are names");
      macro.parameters.push_back("@" + parameter[0].text);
    }
    if (!skip(rest, "%(")) return error_at(name.at, "a macro's body goes between %( and %)");
    const Tokens body = TRY(take_until(rest, {"%)"}, keyword));
    skip(rest, "%)");
    macro.body.assign(body.begin(), body.end());
    if (!own_.emplace("@" + name.text, std::move(macro)).second)
      return error_at(name.at, "the macro @{} is defined twice", name.text);
    return {};
  }

  Result<void> invoke(const Token& name, Tokens& rest, const Bindings& bound, size_t depth,
                      std::vector<Token>& out) {
    const Macros& macros = own_.contains(name.text) ? own_ : shared_;
    const auto found = macros.find(name.text);
    if (found == macros.end()) {
      out.push_back(name);
      return {};
    }
    const Macro& macro = found->second;
    const std::vector<Tokens> arguments =
        macro.parameters.empty() ? std::vector<Tokens>{} : TRY(take_arguments(rest, name));
    if (arguments.size() != macro.parameters.size())
      return error_at(name.at, "{} takes {}", name.text, counted(macro.parameters.size(), "argument"));
    Bindings inner;
    for (size_t i = 0; i < arguments.size(); ++i)
      TRY(expand(arguments[i], bound, depth, inner[macro.parameters[i]]));
    const size_t first = out.size();
    TRY(expand(macro.body, inner, depth, out));
    for (Token& token : std::span{out}.subspan(first)) {
      if (token.at.source->is_builtin) token.at = name.at;
    }
    return {};
  }

  const Macros& shared_;
  Macros& own_;
  size_t steps_ = 0;
};

}  // namespace

Result<std::vector<Token>> preprocess(Tokens tokens, const Macros& shared, Macros& own) {
  std::vector<Token> out;
  out.reserve(tokens.size());
  TRY(Preprocessor{shared, own}.expand(tokens, {}, 0, out));
  const auto invalid = std::ranges::find(out, Kind::invalid, &Token::kind);
  if (invalid != out.end()) return error_at(invalid->at, "{}", invalid->text);
  return out;
}

}  // namespace sonde::script
