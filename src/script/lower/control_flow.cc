// Lowers statements, and decides how much of each node the kernel runs.
#include <algorithm>

#include "script/compile/natives.h"
#include "script/compile/passes.h"
#include "script/lower/lowerer.h"

namespace sonde::script {

ir::Part Lowerer::lower_node(const Node& node, bool is_needed) {
  if (node.takes_lock) take_lock();
  const uint32_t outer = std::exchange(logged_node_, node.is_logged ? node.id : logged_node_);
  Part value = operation(node, node.in_kernel && (is_needed || (node.is_logged && node.is_used)));
  if (node.is_logged) log_value(node, value);
  logged_node_ = outer;
  return value;
}

std::vector<ir::Part> Lowerer::operands(const Node& node, bool are_needed) {
  std::vector<Part> values;
  const size_t hashed_keys = finds_by_hash(node) ? node.keys().size() : 0;
  for (const Node& operand : node.operands) {
    // look_up() makes these texts only if it needs them.
    if (values.size() < hashed_keys && operand.is_text()) {
      values.emplace_back();
      continue;
    }
    values.push_back(lower_node(operand, are_needed));
    const Node* last = &operand;
    while (last->kind == Kind::sequence && !last->operands.empty()) last = &last->operands.back();
    if (!are_needed || (last->kind != Kind::local && last->kind != Kind::set_local)) continue;
    const auto sets_it = [&](const Node& later) {
      return std::ranges::count(locals_set_in(later), last->slot) > 0;
    };
    if (std::ranges::any_of(std::span{node.operands}.subspan(values.size()), sets_it))
      values.back() = copy_of(operand, values.back());
  }
  return values;
}

ir::Part Lowerer::operation(const Node& node, bool is_needed) {
  switch (node.kind) {
    case Kind::sequence: {
      Part last;
      for (const Node& operand : node.operands)
        last = lower_node(operand, is_needed && &operand == &node.operands.back());
      return last;
    }
    case Kind::choice: return choice(node, is_needed);
    case Kind::block: until(end_of(node), [&] { lower_node(node.operands[0], false); }); return {};
    case Kind::leave: builder_.jump(ends_.at(node.escape)); return {};
    case Kind::loop: loop(node); return {};
    case Kind::foreach:
      for (const Node& operand : node.operands) {
        if (&operand != &node.operands[1]) lower_node(operand, false);
      }
      if (!is_timer_part()) until(end_of_speculation(node), [&] { lower_node(node.operands[1], false); });
      return {};
    case Kind::try_catch: try_catch(node); return {};
    default: break;
  }
  const bool acts = node.in_kernel && (is_needed || node.kind == Kind::set_local || node.changes_global() ||
                                       can_fail(node, program_));
  const std::vector<Part> values = operands(node, acts);
  if (acts) return node.is_on_global() ? on_global(node, values) : compute(node, values);
  if (node.in_kernel) return {};
  const Native* native = node.kind == Kind::native ? &natives()[node.slot] : nullptr;
  if (native != nullptr && native->captures != 0) builder_.set(work_, work_ | native->captures);
  if (node.changes_global() || node.kind == Kind::call || node.kind == Kind::print ||
      node.kind >= Kind::raise || (native != nullptr && native->has_effect))
    ask_for_sonde();
  if (node.kind == Kind::raise) builder_.jump(node.escape != kNone ? ends_.at(node.escape) : stopped_);
  if (node.kind == Kind::exit && node.is_certain)
    builder_.store(builder_.row(state_.control_table), kRunning, 0);
  return {};
}

void Lowerer::until(uint32_t end, const std::function<void()>& body) {
  const Label label = ends_[end] = builder_.label();
  body();
  builder_.place(label);
}

void Lowerer::speculate(const Node& node) {
  if (!is_timer_part()) until(end_of_speculation(node), [&] { lower_node(node, false); });
}

void Lowerer::branch_if(const Node& test, bool outcome, Label label) {
  const bool is_bare = !test.is_logged && !test.in_sonde;
  if (is_bare && test.kind == Kind::comparison) {
    const auto [a, b] = sides(test, operands(test, true));
    return builder_.branch(a, outcome ? test.as<Condition>() : opposite(test.as<Condition>()), b, label);
  }
  if (is_bare && test.kind == Kind::choice) {
    const Label second = builder_.label();
    const Label past = builder_.label();
    branch_if(test.operands[0], false, second);
    branch_if(test.operands[1], outcome, label);
    builder_.jump(past);
    builder_.place(second);
    branch_if(test.operands[2], outcome, label);
    return builder_.place(past);
  }
  builder_.branch(number_of(lower_node(test)), outcome ? Condition::not_equal : Condition::equal, 0, label);
}

ir::Part Lowerer::choice(const Node& node, bool is_needed) {
  if (!node.operands[0].in_kernel) {
    lower_node(node.operands[0], false);
    speculate(node.operands[1]);
    speculate(node.operands[2]);
    return {};
  }
  Part result = is_needed ? declare(node.is_text(), node.longest) : Part{};
  const Label second = builder_.label();
  const Label past = builder_.label();
  branch_if(node.operands[0], false, second);
  for (const size_t branch : {1, 2}) {
    const Part value = lower_node(node.operands[branch], is_needed);
    if (is_needed) assign(result, value);
    if (branch == 1) builder_.jump(past);
    builder_.place(branch == 1 ? second : past);
  }
  return result;
}

void Lowerer::loop(const Node& node) {
  if (is_timer_part()) return;
  if (!node.in_kernel) {
    return until(end_of_speculation(node), [&] {
      for (const Node& operand : node.operands) lower_node(operand, false);
    });
  }
  const Label done = builder_.label();
  builder_.loop(ir::kMostRounds, [&](Int) {
    const uint32_t outer = std::exchange(logged_node_, node.in_sonde ? node.id : logged_node_);
    builder_.set(rounds_, rounds_ + 1);
    builder_.when(rounds_, Condition::above, program_.limits.kernel_rounds, [&] { fail(node); });
    logged_node_ = outer;
    if (node.in_sonde) log_entry(node, log::kDone);
    branch_if(node.operands[0], false, done);
    lower_node(node.operands[1], false);
    lower_node(node.operands[2], false);
  });
  builder_.place(done);
}

void Lowerer::try_catch(const Node& node) {
  if (!node.in_kernel) {
    speculate(node.operands[0]);
    return speculate(node.operands[1]);
  }
  const Label past = builder_.label();
  until(end_of(node), [&] {
    lower_node(node.operands[0], false);
    builder_.jump(past);
  });
  lower_node(node.operands[1], false);
  builder_.place(past);
}

}  // namespace sonde::script
