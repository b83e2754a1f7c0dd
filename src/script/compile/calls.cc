// A call of a function in the script language is replaced by its body.
#include <algorithm>

#include "base/text.h"
#include "script/compile/elaborator.h"
#include "script/compile/natives.h"

namespace sonde::script {
namespace {

using Form = Syntax::Form;

constexpr size_t kDeepestCall = 200;

bool may_set(const Syntax& syntax, const std::string& name) {
  const bool sets = syntax.form == Form::assignment || syntax.form == Form::removal ||
                    syntax.form == Form::foreach || syntax.form == Form::try_catch || syntax.word == "++" ||
                    syntax.word == "--";
  std::span<const Syntax> targets;
  if (sets) targets = syntax.parts;
  if (syntax.form == Form::assignment) targets = targets.first(1);
  return std::ranges::any_of(targets, [&](const Syntax& part) { return part.is(Form::name, name); }) ||
         std::ranges::any_of(syntax.parts, [&](const Syntax& part) { return may_set(part, name); });
}

// Returns the expression, if the function's body is a single `return` of one.
const Syntax* only_result(const FunctionDefinition& function) {
  const std::vector<Syntax>& body = function.body.parts;
  return body.size() == 1 && body[0].is(Form::jump, "return") && !body[0].parts.empty() ? body[0].parts.data()
                                                                                        : nullptr;
}

bool is_printing(std::string_view name) {
  if (name.starts_with('s')) name.remove_prefix(1);
  return name == "printf" || name == "print" || name == "println" || name == "printd" || name == "printdln";
}

bool fits(const Node& constant, ValueType type) {
  return type == ValueType::unknown || (type == ValueType::text) == (constant.kind == Node::Kind::text);
}

}  // namespace

Result<Node> Elaborator::call(const Syntax& syntax) {
  if (is_printing(syntax.word)) return printing(syntax);
  const Location at = place(syntax);
  std::vector<Node> arguments = TRY(expressions(syntax.parts));
  const Overloads named = shared_.env.script.functions(syntax.word, *frame().file);
  Overloads fitting;
  std::ranges::copy_if(named, std::back_inserter(fitting), [&](const auto& one) {
    return one.definition->parameters.size() == arguments.size();
  });
  if (!fitting.empty()) return call_function(fitting, at, std::move(arguments));
  if (std::optional<Node> made = TRY(builtin(syntax.word, at, arguments))) return *std::move(made);
  if (!named.empty())
    return error_at(at, "{}() takes {}, and is given {}", syntax.word,
                    counted(named.front().definition->parameters.size(), "argument"), arguments.size());
  std::vector<std::string> names = shared_.env.script.function_names();
  for (const char* name : {"printf", "println", "print", "sprintf", "exit", "error", "strlen"})
    names.emplace_back(name);
  for (const Native& one : natives()) {
    if (!one.name.starts_with("__")) names.emplace_back(one.name);
  }
  return error_at(at, "there is no function {}(){}", syntax.word,
                  did_you_mean(near_matches(syntax.word, names)));
}

Result<Node> Elaborator::call_library(const std::string& name, Location at, std::vector<Node> arguments) {
  const Script& script = shared_.env.script;
  Overloads overloads = script.functions(name, script.builtin());
  std::erase_if(overloads,
                [&](const auto& one) { return one.definition->parameters.size() != arguments.size(); });
  INVARIANT(!overloads.empty());
  return call_function(overloads, at, std::move(arguments));
}

// A recursive call cannot be expanded in place. It goes to a Routine, which is one more copy of the function.
Result<Node> Elaborator::call_function(const Overloads& overloads, Location at, std::vector<Node> arguments) {
  const FunctionDefinition* function = overloads.front().definition;
  const bool is_recursive = std::ranges::any_of(overloads, [&](const auto& one) {
    return std::ranges::count(frames_, one.definition, &Frame::function) > 0;
  });
  if (!is_recursive) return expand(overloads, at, std::move(arguments));
  const auto [known, is_new] = routines_.try_emplace(function, handler_.routines.size());
  if (is_new) {
    Routine& routine = handler_.routines.emplace_back();
    routine.first_local = static_cast<uint32_t>(handler_.locals.size());
    std::vector<Node> parameters;
    for (const Parameter& parameter : function->parameters)
      parameters.push_back(local_node(at, new_local(at, parameter.name)));
    routine.body = TRY(expand(overloads, at, std::move(parameters)));
    routine.end_local = static_cast<uint32_t>(handler_.locals.size());
  }
  return with_slot(Node{Kind::call, at, std::move(arguments)}, known->second);
}

Result<Node> Elaborator::expand(const Overloads& overloads, Location at, std::vector<Node> arguments) {
  if (frames_.size() > kDeepestCall)
    return error_at(at, "functions call each other more than {} deep", kDeepestCall);
  const FunctionDefinition& first = *overloads.front().definition;
  std::vector<Node> before;
  for (Node& argument : arguments) argument = to_temporary(std::move(argument), before);
  Frame callee;
  callee.return_label = labels_++;
  callee.result = new_local(at, first.name + "()");
  handler_.locals[callee.result].type = first.result;
  bool goes_on = true;
  if (only_result(first) != nullptr) {
    Node value = TRY(expand_body(overloads.front(), arguments, callee, goes_on));
    return sequence_node(std::move(before), std::move(value));
  }
  Node branches = node_of(Kind::sequence, at);
  for (size_t i = 0; goes_on && i < overloads.size(); ++i)
    branches.operands.push_back(TRY(expand_body(overloads[i], arguments, callee, goes_on)));
  if (goes_on)
    branches.operands.push_back(node_of(Kind::raise, at, text_node(at, "all functions exhausted")));
  if (loops_ > 0) before.push_back(set_local_node(at, callee.result, node_of(Kind::empty, at)));
  before.push_back(with_slot(node_of(Kind::block, at, std::move(branches)), callee.return_label));
  return sequence_node(std::move(before), local_node(at, callee.result));
}

// `goes_on` is set if a `next` may pass the call to the next overload.
Result<Node> Elaborator::expand_body(Defined<FunctionDefinition> function, const std::vector<Node>& arguments,
                                     Frame callee, bool& goes_on) {
  const FunctionDefinition& definition = *function.definition;
  const Location at = handler_.locals[callee.result].at;
  if (definition.body.form == Form::embedded) return error_at(definition.body.at, kNoEmbeddedC);
  callee.file = function.file;
  callee.function = &definition;
  callee.next_label = labels_++;
  if (function.file->source->is_builtin) {
    callee.caller = at;
  } else {
    shared_.program.function_names.insert(definition.name);
    shared_.env.script.use(*function.file);
  }
  std::vector<Node> before;
  std::set<uint32_t> parameters;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto& [name, type] = definition.parameters[i];
    const Node& argument = arguments[i];
    const bool is_kept = !may_set(definition.body, name);
    if (is_kept && argument.is_constant() && fits(argument, type)) {
      callee.constants[name] = argument;
      continue;
    }
    const bool is_shared = is_kept && argument.kind == Kind::local;
    const uint32_t slot = callee.locals[name] = is_shared ? argument.slot : new_local(argument.at);
    if (!is_shared) before.push_back(set_local(argument.at, slot, argument));
    handler_.locals[slot] = {fmt::format("{} of {}()", name, definition.name), argument.at, type};
    set_locals_.insert(slot);
    parameters.insert(slot);
  }
  const uint32_t result = callee.result;
  frames_.push_back(std::move(callee));
  const Syntax* only = only_result(definition);
  const bool is_value = only != nullptr && goes_on && frame().next_label == frame().return_label + 1;
  Result<Node> body = is_value ? expression(*only) : statement(definition.body);
  const Frame ended = std::move(frame());
  frames_.pop_back();
  if (!body) return body;
  if (!ended.caller) warn_of_unset(ended);
  for (const auto& [name, slot] : ended.locals) {
    if (loops_ > 0 && !parameters.contains(slot))
      before.push_back(set_local_node(at, slot, node_of(Kind::empty, at)));
  }
  goes_on = ended.has_next;
  if (is_value) {
    const bool needs_check = !ended.caller && definition.result != ValueType::unknown &&
                             !(body->is_constant() && fits(*body, definition.result));
    return sequence_node(std::move(before), needs_check ? set_local(at, result, body.take()) : body.take());
  }
  if (!goes_on) return sequence_node(std::move(before), body.take());
  before.push_back(body.take());
  Node branch = sequence_node(std::move(before), with_slot(node_of(Kind::leave, at), ended.return_label));
  return with_slot(node_of(Kind::block, at, std::move(branch)), ended.next_label);
}

}  // namespace sonde::script
