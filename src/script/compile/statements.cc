#include "base/text.h"
#include "script/compile/elaborator.h"

namespace sonde::script {
namespace {

Node block_node(uint32_t label, Node body) {
  const Location at = body.at;
  return with_slot(node_of(Node::Kind::block, at, std::move(body)), label);
}

bool is_histogram(const Syntax& syntax) {
  return syntax.form == Syntax::Form::special && syntax.word.starts_with("@hist_");
}

}  // namespace

Result<std::optional<Handler>> Elaborator::elaborate(std::span<const Fragment> fragments) {
  frames_.emplace_back().next_label = labels_++;
  const Node next = with_slot(node_of(Kind::leave, handler_.at), frame().next_label);
  std::vector<Node> body;
  for (const Fragment& fragment : fragments) {
    frame().file = fragment.file;
    frame().caller = fragment.file->source->is_builtin ? std::optional{handler_.at} : std::nullopt;
    // A script's global wins over a variable of the library's aliases, which cannot see it.
    std::map<std::string, uint32_t> hidden;
    for (const auto& [name, slot] : frame().locals) {
      if (shared_.env.script.global(name, *fragment.file)) hidden[name] = slot;
    }
    for (const auto& [name, slot] : hidden) frame().locals.erase(name);
    body.push_back(fragment.role == Fragment::Role::test
                       ? node_of(Kind::choice, handler_.at, TRY(expression(*fragment.syntax)),
                                 node_of(Kind::empty, handler_.at), next)
                       : TRY(statement(*fragment.syntax)));
    frame().locals.merge(hidden);
  }
  warn_of_unset(frame());
  std::vector<Node> before;
  std::optional<Handler> entry;
  if (!saved_.empty()) entry = TRY(finish_entry(before));
  handler_.body =
      block_node(frame().next_label,
                 sequence_node(std::move(before), Node{Kind::sequence, handler_.at, std::move(body)}));
  return entry;
}

void Elaborator::warn_of_unset(const Frame& ended) {
  std::vector<std::string> names;
  for (const auto& [name, slot] : ended.locals) {
    if (set_locals_.contains(slot)) names.push_back(name);
  }
  for (const GlobalDefinition& global : shared_.env.script.main().globals) names.push_back(global.name);
  for (const auto& [name, slot] : ended.locals) {
    const Location at = handler_.locals[slot].at;
    if (!set_locals_.contains(slot) && !at.source->is_builtin && handler_.site().kind != Site::Kind::never)
      shared_.warnings.push_back(fmt::format("{}: the local variable '{}' is never assigned{}", at.text(),
                                             name, did_you_mean(near_matches(name, names))));
  }
}

Location Elaborator::place(const Syntax& syntax) const { return frames_.back().caller.value_or(syntax.at); }

uint32_t Elaborator::new_local(Location at, std::string name) {
  handler_.locals.push_back({std::move(name), at});
  return static_cast<uint32_t>(handler_.locals.size() - 1);
}

uint32_t Elaborator::local_named(const Syntax& name) {
  const auto [known, is_new] = frame().locals.try_emplace(name.word);
  if (is_new) known->second = new_local(name.at, name.word);
  return known->second;
}

Node Elaborator::local_node(Location at, uint32_t slot) const {
  Node made = with_slot(node_of(Kind::local, at), slot);
  if (const auto known = pointees_.find(slot); known != pointees_.end()) made.pointee = known->second;
  return made;
}

Node Elaborator::set_local(Location at, uint32_t slot, Node value) {
  const std::optional<Type> pointee = value.pointee;
  if (pointee) pointees_[slot] = *pointee;
  set_locals_.insert(slot);
  Node made = set_local_node(at, slot, std::move(value));
  made.pointee = pointee;
  return made;
}

Node Elaborator::to_temporary(Node value, std::vector<Node>& before) {
  if (value.is_constant()) return value;
  const Location at = value.at;
  const uint32_t slot = new_local(at);
  before.push_back(set_local(at, slot, std::move(value)));
  return local_node(at, slot);
}

Result<Node> Elaborator::statement(const Syntax& syntax) {
  TRY(count_part(syntax));
  ++depth_;
  Result<Node> made = statement_by_form(syntax);
  --depth_;
  return made;
}

Result<Node> Elaborator::statement_by_form(const Syntax& syntax) {
  const Location at = place(syntax);
  switch (syntax.form) {
    case Form::nothing: return node_of(Kind::empty, at.source != nullptr ? at : handler_.at);
    case Form::block: {
      Node made = node_of(Kind::sequence, at);
      for (const Syntax& part : syntax.parts) made.operands.push_back(TRY(statement(part)));
      return made;
    }
    case Form::choice: return choice(syntax, true);
    case Form::loop: return loop(syntax);
    case Form::foreach: return is_histogram(syntax.parts[0]) ? foreach_bucket(syntax) : foreach (syntax);
    case Form::try_catch: {
      Node made = node_of(Kind::try_catch, at, TRY(statement(syntax.parts[0])));
      if (syntax.parts[1]) made.slot = loop_variable(syntax.parts[1]);
      made.operands.push_back(TRY(statement(syntax.parts[2])));
      return made;
    }
    case Form::jump: return jump(syntax);
    case Form::removal: return removal(syntax);
    case Form::assignment: return assignment(syntax, false);
    default: break;
  }
  if (syntax.word != "++" && syntax.word != "--") return expression(syntax);
  if (syntax.form != Form::unary && syntax.form != Form::postfix) return expression(syntax);
  return change(syntax.parts[0], syntax.word.substr(1), at, number_node(at, 1), false);
}

// If the test is constant, the other branch is not compiled, and so may name what does not exist.
Result<Node> Elaborator::choice(const Syntax& syntax, bool is_statement) {
  const auto branch = [&](size_t which) {
    return is_statement ? statement(syntax.parts[which]) : expression(syntax.parts[which]);
  };
  Node test = TRY(expression(syntax.parts[0]));
  if (test.kind == Kind::number) return branch(test.number != 0 ? 1 : 2);
  Node made = node_of(Kind::choice, place(syntax), std::move(test));
  for (const size_t which : {1, 2}) made.operands.push_back(TRY(branch(which)));
  made.pointee = made.operands[1].pointee ? made.operands[1].pointee : made.operands[2].pointee;
  return made;
}

Result<Node> Elaborator::loop_body(const Syntax& body, uint32_t break_label) {
  const uint32_t label = labels_++;
  frame().loops.emplace_back(break_label, label);
  Node made = TRY(statement(body));
  frame().loops.pop_back();
  return block_node(label, std::move(made));
}

Result<Node> Elaborator::loop(const Syntax& syntax) {
  const Location at = place(syntax);
  const uint32_t label = labels_++;
  Node start = TRY(statement(syntax.parts[0]));
  ++loops_;
  Node made =
      node_of(Kind::loop, at, syntax.parts[1] ? TRY(expression(syntax.parts[1])) : number_node(at, 1));
  made.operands.push_back(TRY(loop_body(syntax.parts[3], label)));
  made.operands.push_back(TRY(statement(syntax.parts[2])));
  --loops_;
  return node_of(Kind::sequence, at, std::move(start), block_node(label, std::move(made)));
}

// A loop's variable is a local even if a global has its name.
uint32_t Elaborator::loop_variable(const Syntax& name) {
  const uint32_t slot = local_named(name);
  set_locals_.insert(slot);
  return slot;
}

Result<Node> Elaborator::foreach (const Syntax& syntax) {
  const Location at = place(syntax);
  const Syntax& over = syntax.parts[0];
  const std::span<const Syntax> names = std::span{syntax.parts}.subspan(4);
  const std::optional<Element> array = TRY(element(over, true, true));
  if (!array) return error_at(place(over), "foreach goes over a global array or a histogram");
  TRY(set_arity(array->slot, names.size(), place(over)));
  Global& global = shared_.program.globals[array->slot];
  global.is_read = true;
  Node made =
      with_slot(node_of(Kind::foreach, at,
                        syntax.parts[2] ? TRY(expression(syntax.parts[2])) : number_node(at, INT64_MAX)),
                array->slot);
  made.number = syntax.number;
  if (!syntax.word.empty()) {
    const std::optional<Extractor> extractor = extractor_named(syntax.word);
    if (!extractor) return error_at(at, "a foreach sorts by @count, @sum, @min, @max, @avg or @variance");
    global.statistics.need(*extractor);
    made.detail = static_cast<uint8_t>(*extractor);
    made.text = syntax.word;
  }
  for (const Syntax& name : names) made.locals.push_back(loop_variable(name));
  made.locals.push_back(syntax.parts[1] ? loop_variable(syntax.parts[1]) : kNone);
  const uint32_t label = labels_++;
  ++loops_;
  made.operands.push_back(TRY(loop_body(syntax.parts[3], label)));
  --loops_;
  made.operands.insert(made.operands.end(), array->keys.begin(), array->keys.end());
  return block_node(label, std::move(made));
}

Result<Node> Elaborator::foreach_bucket(const Syntax& syntax) {
  const Location at = place(syntax);
  if (syntax.parts.size() != 5 || syntax.number != 0)
    return error_at(at, "a histogram's buckets have one index, and come in its order");
  Element statistic = TRY(histogram_of(syntax.parts[0]));
  std::vector<Node> before;
  for (Node& key : statistic.keys) key = to_temporary(std::move(key), before);
  const Node limit =
      to_temporary(syntax.parts[2] ? TRY(expression(syntax.parts[2])) : number_node(at, INT64_MAX), before);
  const uint32_t round = new_local(at);
  before.push_back(set_local(at, round, number_node(at, 0)));
  const auto is_below = [&](Node bound) {
    return comparison_node(at, ir::Condition::less, local_node(at, round), std::move(bound));
  };
  Node test = arithmetic_node(
      at, ir::Op::bit_and, is_below(limit),
      is_below(number_node(at, shared_.program.globals[statistic.slot].statistics.histogram.buckets())));
  std::vector<Node> start{set_local(at, loop_variable(syntax.parts[4]), local_node(at, round))};
  statistic.keys.push_back(local_node(at, round));
  if (syntax.parts[1])
    start.push_back(set_local(at, loop_variable(syntax.parts[1]),
                              with_detail(statistic.node(Kind::extract, at), Extractor::bucket)));
  const uint32_t label = labels_++;
  ++loops_;
  Node body = TRY(loop_body(syntax.parts[3], label));
  --loops_;
  Node step =
      set_local(at, round, arithmetic_node(at, ir::Op::add, local_node(at, round), number_node(at, 1)));
  return sequence_node(
      std::move(before),
      block_node(label, node_of(Kind::loop, at, std::move(test),
                                sequence_node(std::move(start), std::move(body)), std::move(step))));
}

Result<Node> Elaborator::jump(const Syntax& syntax) {
  const Location at = place(syntax);
  const auto leave = [&](uint32_t label) { return with_slot(node_of(Kind::leave, at), label); };
  if (syntax.word == "next") {
    frame().has_next = true;
    return leave(frame().next_label);
  }
  if (syntax.word != "return") {
    if (frame().loops.empty())
      return error_at(at, "'{}' belongs in a loop; 'next' ends a handler", syntax.word);
    return leave(syntax.word == "break" ? frame().loops.back().first : frame().loops.back().second);
  }
  if (frame().function == nullptr)
    return error_at(at, "'return' belongs in a function; 'next' ends a handler");
  if (syntax.parts.empty()) return leave(frame().return_label);
  Node value = TRY(expression(syntax.parts[0]));
  return node_of(Kind::sequence, at, set_local(at, frame().result, std::move(value)),
                 leave(frame().return_label));
}

Result<Node> Elaborator::removal(const Syntax& syntax) {
  const Syntax& target = syntax.parts[0];
  const Location at = place(target);
  if (const std::optional<Element> global = TRY(element(target, true, true)))
    return global->node(Kind::erase, at);
  if (target.form != Form::name) return error_at(at, "only a variable or an array's elements can be deleted");
  return set_local(at, local_named(target), node_of(Kind::empty, at));
}

}  // namespace sonde::script
