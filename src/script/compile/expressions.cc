#include <algorithm>

#include "base/text.h"
#include "script/compile/elaborator.h"
#include "script/compile/natives.h"

namespace sonde::script {
namespace {

using ir::Condition;
using ir::Op;

constexpr size_t kDeepest = 1000;
constexpr size_t kMostSteps = 5'000'000;
constexpr size_t kMostKeys = 9;

constexpr std::pair<std::string_view, Op> kArithmetic[] = {
    {"+", Op::add},          {"-", Op::subtract},
    {"*", Op::multiply},     {"/", Op::divide},
    {"%", Op::remainder},    {"&", Op::bit_and},
    {"|", Op::bit_or},       {"^", Op::bit_xor},
    {"<<", Op::shift_left},  {">>", Op::shift_right_signed},
    {">>>", Op::shift_right}};
constexpr std::pair<std::string_view, Condition> kComparisons[] = {
    {"==", Condition::equal},   {"!=", Condition::not_equal}, {"<", Condition::less},
    {"<=", Condition::at_most}, {">", Condition::greater},    {">=", Condition::at_least}};

Node truth_of(Node value, Condition condition = Condition::not_equal) {
  const Location at = value.at;
  if (value.kind == Node::Kind::comparison) {
    const auto own = value.as<Condition>();
    return with_detail(std::move(value), condition == Condition::equal ? opposite(own) : own);
  }
  return comparison_node(at, condition, std::move(value), number_node(at, 0));
}

// Whether evaluating the expression twice has the same effect and value as evaluating it once.
bool is_repeatable(const Syntax& syntax) {
  return syntax.form != Syntax::Form::assignment && syntax.word != "++" && syntax.word != "--" &&
         (syntax.form != Syntax::Form::call || syntax.word == "pid" || syntax.word == "tid" ||
          syntax.word == "execname" || syntax.word == "cpu") &&
         std::ranges::all_of(syntax.parts, is_repeatable);
}

}  // namespace

Result<uint32_t> Compilation::slot_of(Defined<GlobalDefinition> global) {
  constexpr int64_t kLargest = 100'000'000;
  const GlobalDefinition& definition = *global.definition;
  const auto [known, is_new] = slots.try_emplace(&definition, program.globals.size());
  if (!is_new) return known->second;
  const int64_t size = definition.size.value_or(program.limits.array_size);
  if (size < 1 || size > kLargest)
    return error_at(definition.at, "an array's size must be from 1 to {}", grouped(kLargest));
  program.globals.push_back(
      {definition.name, definition.at, definition.initial ? std::optional<size_t>{0} : std::nullopt,
       static_cast<uint32_t>(size), definition.size.has_value(), definition.wraps, definition.initial});
  if (!global.file->source->is_builtin) program.global_names.insert(definition.name);
  env.script.use(*global.file);
  return known->second;
}

Result<void> Elaborator::count_part(const Syntax& syntax) {
  const Location at = place(syntax).source != nullptr ? place(syntax) : handler_.at;
  shared_.steps += 1 + syntax.word.size() / sizeof(Node);
  if (shared_.steps > kMostSteps)
    return error_at(at, "with its functions expanded, the script has more than {} parts",
                    grouped(kMostSteps));
  if (depth_ > kDeepest)
    return error_at(at, "with its functions expanded, this nests more than {} deep", grouped(kDeepest));
  return {};
}

Result<Node> Elaborator::expression(const Syntax& syntax) {
  TRY(count_part(syntax));
  const Location at = place(syntax);
  ++depth_;
  Result<Node> made = [&]() -> Result<Node> {
    if (is_typed(syntax) || syntax.form == Form::pretty) return typed_value(syntax);
    switch (syntax.form) {
      case Form::number: return number_node(at, syntax.number);
      case Form::text: return text_node(at, syntax.word);
      case Form::name:
      case Form::index: return variable(syntax);
      case Form::special: return special(syntax);
      case Form::call: return call(syntax);
      case Form::unary:
      case Form::postfix: return unary(syntax);
      case Form::binary: return syntax.word == "&&" || syntax.word == "||" ? logical(syntax) : binary(syntax);
      case Form::assignment: return assignment(syntax, true);
      case Form::choice: return choice(syntax, false);
      case Form::membership: {
        const Element asked = TRY(array_element(syntax.parts[0], std::span{syntax.parts}.subspan(1), true));
        shared_.program.globals[asked.slot].is_read = true;
        return asked.node(Kind::contains, at);
      }
      case Form::embedded: return error_at(at, kNoEmbeddedC);
      default: return error_at(at, "* stands for any key only in delete, in and foreach");
    }
  }();
  --depth_;
  return made;
}

Result<std::vector<Node>> Elaborator::expressions(std::span<const Syntax> all) {
  std::vector<Node> nodes;
  for (const Syntax& one : all) nodes.push_back(TRY(expression(one)));
  return nodes;
}

Result<std::optional<uint32_t>> Elaborator::global_named(const Syntax& name) {
  const bool is_local =
      name.form != Form::name || frame().locals.contains(name.word) || frame().constants.contains(name.word);
  const auto global = is_local ? std::nullopt : shared_.env.script.global(name.word, *frame().file);
  return global ? std::optional{TRY(shared_.slot_of(*global))} : std::nullopt;
}

Result<void> Elaborator::set_arity(uint32_t slot, size_t arity, Location at) {
  Global& global = shared_.program.globals[slot];
  const size_t before = global.arity.value_or(arity == 0 && (global.is_sized || global.wraps) ? 1 : arity);
  if (arity > kMostKeys) return error_at(at, "an array has at most {} keys", kMostKeys);
  if (before == 0 && arity != 0) return error_at(at, "'{}' is used elsewhere without an index", global.name);
  if (before != arity) return error_at(at, "'{}' is an array with {}", global.name, counted(before, "key"));
  global.arity = arity;
  return {};
}

Result<Elaborator::Element> Elaborator::array_element(const Syntax& array, std::span<const Syntax> keys,
                                                      bool may_slice) {
  const auto global =
      array.form == Form::name ? shared_.env.script.global(array.word, *frame().file) : std::nullopt;
  if (!global)
    return error_at(place(array), "an array must be a global; declare it with: global {}", text_of(array));
  Element made{TRY(shared_.slot_of(*global))};
  TRY(set_arity(made.slot, keys.size(), place(array)));
  for (const Syntax& key : keys)
    made.keys.push_back(may_slice && key.form == Form::any ? node_of(Kind::any, place(key))
                                                           : TRY(expression(key)));
  return made;
}

Result<std::optional<Elaborator::Element>> Elaborator::element(const Syntax& syntax, bool may_slice,
                                                               bool may_be_whole) {
  if (syntax.form == Form::index)
    return std::optional{TRY(array_element(syntax.parts[0], std::span{syntax.parts}.subspan(1), may_slice))};
  const std::optional<uint32_t> slot = TRY(global_named(syntax));
  if (!slot) return std::optional<Element>{};
  if (!may_be_whole) TRY(set_arity(*slot, 0, place(syntax)));
  return std::optional{Element{*slot}};
}

Result<Node> Elaborator::variable(const Syntax& syntax) {
  const Location at = place(syntax);
  if (syntax.form == Form::index) {
    const Syntax& base = syntax.parts[0];
    if (base.form == Form::special && base.word.starts_with("@hist_")) {
      if (syntax.parts.size() != 2) return error_at(at, "a bucket has one index");
      Element statistic = TRY(histogram_of(base));
      statistic.keys.push_back(TRY(expression(syntax.parts[1])));
      return with_detail(statistic.node(Kind::extract, at), Extractor::bucket);
    }
    const auto local = frame().locals.find(base.word);
    if (base.form != Form::name || (local != frame().locals.end() && pointees_.contains(local->second)))
      return typed_value(syntax);
  }
  if (const std::optional<Element> global = TRY(element(syntax))) {
    shared_.program.globals[global->slot].is_read = true;
    return global->node(Kind::global, at);
  }
  if (const auto constant = frame().constants.find(syntax.word); constant != frame().constants.end())
    return constant->second;
  // SystemTap's NULL is a global of its library. As a constant, it costs a handler nothing to read.
  if (syntax.word == kNull && !frame().locals.contains(kNull)) return number_node(at, 0);
  return local_node(at, local_named(syntax));
}

Result<Node> Elaborator::unary(const Syntax& syntax) {
  const Location at = place(syntax);
  const std::string& sign = syntax.word;
  if (sign == "&") return address_of(syntax.parts[0]);
  if (sign.size() == 2)
    return change(syntax.parts[0], sign.substr(1), at, number_node(at, 1), true,
                  syntax.form == Form::postfix);
  Node operand = TRY(expression(syntax.parts[0]));
  if (sign == "!") return truth_of(std::move(operand), Condition::equal);
  return operate(sign == "~" ? "^" : sign, at, number_node(at, sign == "~" ? -1 : 0), std::move(operand));
}

Result<Node> Elaborator::logical(const Syntax& syntax) {
  const Location at = place(syntax);
  const bool decisive = syntax.word == "||";
  Node left = TRY(expression(syntax.parts[0]));
  if (left.kind == Kind::number && (left.number != 0) == decisive) return number_node(at, decisive);
  Node right = truth_of(TRY(expression(syntax.parts[1])));
  if (left.kind == Kind::number) return right;
  return decisive ? node_of(Kind::choice, at, std::move(left), number_node(at, 1), std::move(right))
                  : node_of(Kind::choice, at, std::move(left), std::move(right), number_node(at, 0));
}

Result<Node> Elaborator::binary(const Syntax& syntax) {
  std::vector<Node> operands = TRY(expressions(syntax.parts));
  return operate(syntax.word, place(syntax), std::move(operands[0]), std::move(operands[1]));
}

Result<Node> Elaborator::operate(std::string_view sign, Location at, Node a, Node b) {
  for (const auto& [spelling, op] : kArithmetic) {
    if (spelling == sign) return arithmetic_node(at, op, std::move(a), std::move(b));
  }
  for (const auto& [spelling, condition] : kComparisons) {
    if (spelling == sign) return comparison_node(at, condition, std::move(a), std::move(b));
  }
  if (sign == ".") {
    if (a.kind != Kind::text || b.kind != Kind::text)
      return node_of(Kind::concatenation, at, std::move(a), std::move(b));
    return text_node(at,
                     (a.text + b.text).substr(0, static_cast<size_t>(shared_.program.limits.text_size - 1)));
  }
  if (b.kind == Kind::text) {
    if (const Result<void> checked = check_pattern(b.text); !checked)
      return error_at(b.at, "{}", checked.error().message);
  }
  return truth_of(TRY(native("__matches", at, {std::move(a), std::move(b)})),
                  sign == "=~" ? Condition::not_equal : Condition::equal);
}

Result<Node> Elaborator::assignment(const Syntax& syntax, bool is_used) {
  const Location at = place(syntax);
  const Syntax& target = syntax.parts[0];
  const Syntax& source = syntax.parts[1];
  if (target.is(Form::context, "$value") && handler_.site().kind == Site::Kind::metrics &&
      (syntax.word == ".=" || syntax.word == "="))
    return native("__add_metrics", at, {TRY(expression(source)), number_node(at, syntax.word == "=")});
  // As an addition, n = n + 1 needs no lock.
  if (syntax.word == "=" && source.is(Form::binary, "+") && is_repeatable(target) &&
      text_of(source.parts[0]) == text_of(target) && is_repeatable(source.parts[1]))
    return change(target, "+", at, TRY(expression(source.parts[1])), is_used);
  const std::string_view sign = syntax.word;
  return change(target, sign == "<<<" ? sign : sign.substr(0, sign.size() - 1), at, TRY(expression(source)),
                is_used);
}

Result<Node> Elaborator::change(const Syntax& target, std::string_view sign, Location at, Node value,
                                bool is_used, bool is_postfix) {
  if (is_typed(target) || (target.form == Form::index && target.parts[0].form != Form::name))
    return error_at(place(target),
                    "to change a variable of the kernel or a program needs guru mode, and sonde never "
                    "changes its target");
  if (target.form != Form::name && target.form != Form::index)
    return error_at(place(target), "this cannot be assigned to");
  std::optional<Element> global = TRY(element(target));
  std::vector<Node> before;
  if (!global) {
    if (sign == "<<<")
      return error_at(place(target), "statistics must be a global; declare it with: global {}", target.word);
    const uint32_t slot = local_named(target);
    if (sign.empty()) return set_local(at, slot, std::move(value));
    const Node old = is_postfix ? to_temporary(local_node(at, slot), before) : local_node(at, slot);
    Node changed = set_local(at, slot, TRY(operate(sign, at, old, std::move(value))));
    if (!is_postfix) return changed;
    before.push_back(std::move(changed));
    return sequence_node(std::move(before), old);
  }
  Global& described = shared_.program.globals[global->slot];
  described.is_written = true;
  described.is_read |= is_used && !sign.empty() && sign != "<<<";
  const auto store = [&](Kind kind, Node stored) {
    Node made = global->node(kind, place(target));
    made.operands.push_back(std::move(stored));
    return made;
  };
  if (sign.empty() || sign == "<<<")
    return store(sign.empty() ? Kind::set_global : Kind::sample, std::move(value));
  if (sign == "+" || sign == "-") {
    if (sign == "-") value = arithmetic_node(at, Op::subtract, number_node(at, 0), std::move(value));
    if (!is_used || is_postfix) return store(Kind::add, std::move(value));
    const Node amount = to_temporary(std::move(value), before);
    return sequence_node(std::move(before), arithmetic_node(at, Op::add, store(Kind::add, amount), amount));
  }
  for (Node& key : global->keys) key = to_temporary(std::move(key), before);
  Node changed = TRY(operate(sign, at, global->node(Kind::global, place(target)), std::move(value)));
  return sequence_node(std::move(before), store(Kind::set_global, std::move(changed)));
}

}  // namespace sonde::script
