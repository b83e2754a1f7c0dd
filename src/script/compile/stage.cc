#include <algorithm>

#include "script/compile/passes.h"

namespace sonde::script {
namespace {

using Kind = Node::Kind;

// A ring that the kernel evicts from is inexact by some hundreds of rows.
constexpr uint32_t kSmallestKernelRing = 1024;

// Events wait while an array is copied for a timer, which for this many rows takes tens of milliseconds.
constexpr uint32_t kLargestCopiedArray = 1 << 18;

// What is done with a global.
struct Uses {
  bool kernel_reads = false;  // Or erases.
  bool kernel_adds = false;
  bool kernel_assigns = false;
  bool kernel_changes = false;
  bool timer_changes = false;
  std::optional<Location> timer_use, late_read, late_change;
};

bool is_beyond_kernel(const Node& node, const Global& global) {
  return node.kind == Kind::foreach || node.kind == Kind::histogram ||
         (node.kind == Kind::extract && node.as<Extractor>() >= Extractor::variance) ||
         (node.kind == Kind::erase && node.operands.empty() &&
          (global.is_array() || global.type == ValueType::statistics)) ||
         std::ranges::count(node.keys(), Kind::any, &Node::kind) > 0;
}

bool asks_about_event(const Node& node) {
  return node.kind == Kind::context || node.kind == Kind::read || node.kind == Kind::read_text;
}

bool leaves(const Node& statement) {
  std::set<uint32_t> own;
  bool found = false;
  for_each_node(statement, [&](const Node& node) {
    if (node.kind == Kind::block) own.insert(node.slot);
    found |= node.kind == Kind::leave && !own.contains(node.slot);
  });
  return found;
}

// One pass over a handler. A node's marks only ever move work to sonde, so passes come to an end.
class Stager {
 public:
  Stager(Program& program, Handler& handler, std::vector<Uses>& uses, std::vector<bool>& replayed)
      : program_(program),
        handler_(handler),
        uses_(uses),
        replayed_(replayed),
        is_timer_(!handler.site().runs_in_kernel()),
        unknown_(handler.locals.size()) {}

  // Yields whether anything has changed.
  Result<bool> run() {
    walk(handler_.body);
    for (Routine& routine : handler_.routines)
      for_each_node(routine.body, [&](Node& node) { give_up(node); });
    TRY(outcome_);
    return has_changed_;
  }

 private:
  // For each local that the kernel does not know: why not.
  using Unknowns = std::vector<std::optional<Location>>;

  struct Scope {
    const Node* node;
    enum { block, guess, attempt } kind;
    bool is_uncertain = false;  // sonde may not come to where the kernel is.
    Unknowns at_end;
  };

  static void merge(Unknowns& into, const Unknowns& more) {
    for (size_t slot = 0; slot < more.size(); ++slot) {
      if (!into[slot]) into[slot] = more[slot];
    }
  }

  void needs_sonde(Node& node) { has_changed_ |= !std::exchange(node.in_sonde, true); }
  void only_sonde(Node& node) {
    needs_sonde(node);
    has_changed_ |= std::exchange(node.in_kernel, false);
  }

  void forget_set_in(const Node& node) {
    for (const uint32_t slot : locals_set_in(node)) unknown_[slot] = unknown_[slot].value_or(node.at);
  }

  Location origin_of(const Node& node) const {
    const auto inner = std::ranges::find(node.operands, false, &Node::in_kernel);
    if (node.kind == Kind::format || node.kind == Kind::native) return node.at;
    if (inner != node.operands.end()) return origin_of(*inner);
    if (node.kind == Kind::local) return unknown_[node.slot].value_or(node.at);
    const bool is_moved = node.is_on_global() && program_.globals[node.slot].why_in_sonde.source != nullptr;
    return is_moved ? program_.globals[node.slot].why_in_sonde : node.at;
  }

  // Within a function that calls itself.
  void give_up(Node& node) {
    only_sonde(node);
    if (node.is_on_global()) note_late(node);
    if (outcome_ && !is_timer_ && asks_about_event(node))
      outcome_ = error_at(node.at,
                          "a function that calls itself runs in sonde, once the event has passed, and cannot "
                          "ask about the event; pass this in as an argument, or write a loop");
  }

  void note_late(const Node& node) {
    if (is_timer_ && !(node.changes_global() && program_.globals[node.slot].is_copied)) return;
    std::optional<Location>& first =
        node.changes_global() ? uses_[node.slot].late_change : uses_[node.slot].late_read;
    if (!is_final_) first = first.value_or(node.at);
  }

  bool is_certain() const { return std::ranges::none_of(scopes_, &Scope::is_uncertain); }
  static uint32_t escape_to(const Scope& scope) {
    return scope.kind == Scope::guess ? end_of_guess(*scope.node) : end_of(*scope.node);
  }

  void note_surroundings(Node& node) {
    const auto scope = std::find_if(scopes_.rbegin(), scopes_.rend(), [](const Scope& one) {
      return one.is_uncertain || one.kind == Scope::attempt;
    });
    node.is_certain = is_certain();
    node.is_caught = scope != scopes_.rend() && scope->kind == Scope::attempt;
    node.escape = scope != scopes_.rend() ? escape_to(*scope) : kNone;
  }

  void walk(Node& node) {
    switch (node.kind) {
      case Kind::sequence: walk_sequence(node); break;
      case Kind::choice: walk_choice(node); break;
      case Kind::block: walk_block(node); break;
      case Kind::leave: walk_leave(node); break;
      case Kind::loop: walk_loop(node); break;
      case Kind::foreach: walk_foreach(node); break;
      case Kind::attempt: walk_attempt(node); break;
      default: walk_operation(node);
    }
    if (std::ranges::any_of(node.operands, &Node::in_sonde)) needs_sonde(node);
  }

  void walk_operation(Node& node) {
    for (Node& operand : node.operands) walk(operand);
    note_surroundings(node);
    const bool has_operands = std::ranges::all_of(node.operands, &Node::in_kernel);
    if (is_timer_ && (asks_about_event(node) || node.kind == Kind::site_fact)) only_sonde(node);
    if (outcome_ && !is_timer_ && !has_operands && (node.kind == Kind::read || node.kind == Kind::read_text))
      outcome_ = error_at(
          node.at,
          "memory must be read during the event, but this address depends on {}, which sonde works out "
          "afterwards; read the value before that, or keep the address apart",
          origin_of(node).text());
    if (node.kind == Kind::set_local) {
      unknown_[node.slot] = has_operands ? std::nullopt : std::optional{origin_of(node)};
      if (replayed_[node.slot]) needs_sonde(node);
    }
    if (node.kind == Kind::local && unknown_[node.slot]) {
      only_sonde(node);
      has_changed_ |= !replayed_[node.slot];
      replayed_[node.slot] = true;
    }
    if (!has_operands || node.kind >= Kind::call) only_sonde(node);
    if (node.is_on_global()) use_global(node);
  }

  void use_global(Node& node) {
    const Global& global = program_.globals[node.slot];
    const bool timer_clears = is_timer_ && node.kind == Kind::erase && node.operands.empty();
    if (is_final_ || (is_beyond_kernel(node, global) && !timer_clears) ||
        (node.changes_global() && !node.is_certain) || global.why_in_sonde.source != nullptr ||
        (is_timer_ && !global.is_copied))
      only_sonde(node);
    if (!node.in_kernel) return note_late(node);
    if (is_timer_) return;
    Uses& uses = uses_[node.slot];
    const bool clears_scalar = node.kind == Kind::erase && !global.is_array();
    uses.kernel_changes |= node.changes_global();
    uses.kernel_adds |= node.kind == Kind::add || node.kind == Kind::sample;
    uses.kernel_assigns |= node.kind == Kind::set_global || clears_scalar;
    uses.kernel_reads |=
        !node.changes_global() || node.kind == Kind::erase || (node.kind == Kind::add && node.is_used);
  }

  // What is sure to be followed by exit() sees globals that nothing changes any more, wherever they are.
  size_t start_of_final_part(const Node& sequence) const {
    const std::vector<Node>& all = sequence.operands;
    const auto exit = std::ranges::find(all, Kind::exit, &Node::kind);
    if (exit == all.end() || loops_ > 0 || is_timer_) return SIZE_MAX;
    const auto start = std::find_if(std::make_reverse_iterator(exit), all.rend(), leaves).base();
    bool is_needed = false;
    for (auto statement = start; statement != exit; ++statement)
      for_each_node(*statement, [&](const Node& node) {
        is_needed |= node.is_on_global() && is_beyond_kernel(node, program_.globals[node.slot]);
      });
    return is_needed ? static_cast<size_t>(start - all.begin()) : SIZE_MAX;
  }

  void walk_sequence(Node& node) {
    const size_t final_part = start_of_final_part(node);
    const bool was_final = is_final_;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      is_final_ |= i == final_part && is_certain();
      walk(node.operands[i]);
    }
    is_final_ = was_final;
    if (node.is_used && !node.operands.empty() && !node.operands.back().in_kernel) only_sonde(node);
  }

  // The kernel runs it in case sonde does.
  void guess(const Node& whole, std::initializer_list<Node*> parts) {
    scopes_.push_back({&whole, Scope::guess, true});
    for (Node* part : parts) walk(*part);
    scopes_.pop_back();
    forget_set_in(whole);
  }

  void walk_choice(Node& node) {
    Node& first = node.operands[1];
    Node& second = node.operands[2];
    walk(node.operands[0]);
    if (!node.operands[0].in_kernel) {
      guess(first, {&first});
      guess(second, {&second});
      return only_sonde(node);
    }
    Unknowns other = unknown_;
    walk(first);
    std::swap(other, unknown_);
    walk(second);
    merge(unknown_, other);
    if (node.is_used && (!first.in_kernel || !second.in_kernel)) only_sonde(node);
  }

  void walk_block(Node& node) {
    scopes_.push_back({&node, Scope::block, false, Unknowns(unknown_.size())});
    walk(node.operands[0]);
    merge(unknown_, scopes_.back().at_end);
    if (scopes_.back().is_uncertain) forget_set_in(node);
    scopes_.pop_back();
  }

  // The kernel goes no further than to the end of what it is only guessing at.
  void walk_leave(Node& node) {
    const auto target = std::find_if(scopes_.rbegin(), scopes_.rend(), [&](const Scope& one) {
      return one.kind == Scope::block && one.node->slot == node.slot;
    });
    const auto reached =
        std::find_if(scopes_.rbegin(), target, [](const Scope& one) { return one.is_uncertain; });
    node.escape = escape_to(*reached);
    target->is_uncertain |= reached != target;
    merge(target->at_end, unknown_);
    if (target->node->in_sonde) needs_sonde(node);
  }

  // What the kernel can work out in a loop that it cannot follow is the same in every round, so it runs one.
  void walk_loop(Node& node) {
    Node& test = node.operands[0];
    // A timer's loops may go round more often than the kernel allows.
    if (is_timer_) only_sonde(node);
    ++loops_;
    const auto state = [&] {
      return std::pair{std::ranges::count(scopes_, true, &Scope::is_uncertain),
                       std::ranges::count_if(unknown_, &std::optional<Location>::has_value)};
    };
    const auto certainty = state().first;
    for (bool is_settled = false; node.in_kernel && !is_settled;) {
      const auto before = state();
      const Unknowns at_head = unknown_;
      note_surroundings(node);
      walk(test);
      const Unknowns after_test = unknown_;
      walk(node.operands[1]);
      walk(node.operands[2]);
      merge(unknown_, at_head);
      merge(unknown_, after_test);
      is_settled = state() == before;
      if (!test.in_kernel || (test.kind == Kind::number && state().first != certainty)) only_sonde(node);
    }
    if (!node.in_kernel) {
      forget_set_in(node);
      guess(node, {&test, &node.operands[1], &node.operands[2]});
    }
    --loops_;
  }

  void walk_foreach(Node& node) {
    for (Node& operand : node.operands) {
      if (&operand != &node.operands[1]) walk(operand);
    }
    use_global(node);
    forget_set_in(node);
    ++loops_;
    guess(node, {&node.operands[1]});
    --loops_;
  }

  void walk_attempt(Node& node) {
    Node& body = node.operands[0];
    Node& handler = node.operands[1];
    if (node.in_sonde || node.slot != kNone) {
      guess(body, {&body});
      if (node.slot != kNone) unknown_[node.slot] = node.at;
      guess(handler, {&handler});
      return only_sonde(node);
    }
    Unknowns other = unknown_;
    scopes_.push_back({&node, Scope::attempt});
    walk(body);
    scopes_.pop_back();
    std::swap(other, unknown_);
    walk(handler);
    merge(unknown_, other);
  }

  Program& program_;
  Handler& handler_;
  std::vector<Uses>& uses_;
  std::vector<bool>& replayed_;  // The locals that sonde must keep too.
  const bool is_timer_;          // It is a timer's kernel part.
  Unknowns unknown_;
  std::vector<Scope> scopes_;
  size_t loops_ = 0;
  bool is_final_ = false;
  bool has_changed_ = false;
  Result<void> outcome_;
};

// Why the kernel cannot have a global that events use, and be exact.
std::optional<Location> reason_for_sonde(const Global& global, const Uses& uses) {
  if (uses.late_change) return uses.late_change;
  if (uses.late_read && (uses.kernel_changes || (uses.kernel_reads && uses.timer_changes)))
    return uses.late_read;
  if (uses.kernel_changes && global.wraps && global.size < kSmallestKernelRing) return global.at;
  return global.is_copied && global.size > kLargestCopiedArray ? uses.timer_use : std::nullopt;
}

Global::Home home_for(const Global& global, const Uses& uses) {
  if (!uses.kernel_reads && !uses.kernel_changes) return Global::Home::sonde;
  const bool is_gathered =
      !uses.kernel_reads && (!uses.kernel_assigns || (global.is_array() && !uses.kernel_adds));
  return is_gathered ? Global::Home::gathered : Global::Home::kernel;
}

bool may_fail(const Node& node, const Program& program) {
  return (can_fail(node, program) && !node.is_caught) ||
         std::ranges::any_of(node.operands, [&](const Node& operand) { return may_fail(operand, program); });
}

// Of a node that sonde runs. What sonde can work out from less is left to it.
void choose_logged(Node& node, const Program& program) {
  const bool needs_kernel = node.is_on_global() || (node.kind != Kind::loop && can_fail(node, program));
  node.is_logged = node.in_kernel && needs_kernel;
  for (Node& operand : node.operands) {
    const Kind kind = operand.kind;
    operand.in_sonde |=
        kind <= Kind::site_fact || (operand.is_used && (kind == Kind::concatenation || kind == Kind::pick));
    operand.in_sonde ? choose_logged(operand, program)
                     : void(operand.is_logged = operand.is_used || may_fail(operand, program));
  }
}

bool uses_any(Handler& handler, const std::function<bool(uint32_t slot)>& is_meant) {
  bool found = false;
  handler.for_each([&](const Node& node) { found |= node.is_on_global() && is_meant(node.slot); });
  return found;
}

// It starts afresh each time, since a global that has moved to sonde is no longer copied.
Result<void> stage_timers(Program& program, std::vector<Uses>& uses) {
  program.timer_parts.clear();
  for (Handler& timer : program.handlers) {
    timer.kernel_part = kNone;
    if (!runs_meanwhile(timer.site().kind) ||
        !uses_any(timer, [&](uint32_t slot) { return program.globals[slot].is_copied; }))
      continue;
    timer.kernel_part = static_cast<uint32_t>(program.timer_parts.size());
    Handler& part = program.timer_parts.emplace_back(timer);
    part.for_each([](Node& node) {
      node.in_kernel = true;
      node.in_sonde = false;
    });
    std::vector<bool> replayed(part.locals.size());
    while (TRY(Stager{program, part, uses, replayed}.run())) {
    }
  }
  return {};
}

// A timer with a single source of state needs neither: it takes in gathered globals when it first uses one.
void choose_moment(Handler& timer, const Program& program, std::span<const Uses> uses) {
  const bool has_part = timer.kernel_part != kNone;
  const bool gathers =
      uses_any(timer, [&](uint32_t slot) { return program.globals[slot].home == Global::Home::gathered; });
  const bool follows_records = uses_any(timer, [&](uint32_t slot) {
    return uses[slot].late_change || (uses[slot].late_read && uses[slot].timer_changes);
  });
  timer.divides_records = follows_records && (has_part || gathers);
  timer.begins_generation = timer.divides_records || (has_part && gathers);
}

}  // namespace

bool can_fail(const Node& node, const Program& program) {
  switch (node.kind) {
    case Kind::read:
    case Kind::read_text:
    case Kind::loop: return true;
    case Kind::arithmetic:
      return (node.as<ir::Op>() == ir::Op::divide || node.as<ir::Op>() == ir::Op::remainder) &&
             (node.operands[1].kind != Kind::number || node.operands[1].number == 0);
    case Kind::extract: return node.as<Extractor>() > Extractor::sum;
    case Kind::set_global:
    case Kind::add:
    case Kind::sample: return program.globals[node.slot].is_array();
    default: return false;
  }
}

Result<void> stage(Program& program) {
  std::vector<Uses> at_start(program.globals.size());
  for (Handler& handler : program.handlers) {
    if (handler.site().runs_in_kernel()) continue;
    const Site::Kind kind = handler.site().kind;
    handler.for_each([&](Node& node) {
      node.in_kernel = false;
      node.in_sonde = true;
      if (!node.is_on_global() || !runs_meanwhile(kind)) return;
      at_start[node.slot].timer_use = at_start[node.slot].timer_use.value_or(node.at);
      at_start[node.slot].timer_changes |= node.changes_global();
    });
  }
  std::vector<std::vector<bool>> replayed;
  for (const Handler& handler : program.handlers) replayed.emplace_back(handler.locals.size());
  std::vector<Uses> uses;
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    uses = at_start;
    for (size_t i = 0; i < program.handlers.size(); ++i) {
      if (program.handlers[i].site().runs_in_kernel())
        has_changed |= TRY(Stager{program, program.handlers[i], uses, replayed[i]}.run());
    }
    for (size_t slot = 0; slot < uses.size(); ++slot) {
      Global& global = program.globals[slot];
      const Uses& its = uses[slot];
      global.home = home_for(global, its);
      global.kernel_assigns = its.kernel_assigns;
      global.kernel_changes = its.kernel_changes;
      global.is_copied =
          global.home == Global::Home::kernel && its.timer_use && (its.kernel_changes || its.timer_changes);
    }
    if (!has_changed) TRY(stage_timers(program, uses));
    for (size_t slot = 0; slot < uses.size(); ++slot) {
      Global& global = program.globals[slot];
      const std::optional<Location> reason = reason_for_sonde(global, uses[slot]);
      if (!reason || global.why_in_sonde.source != nullptr) continue;
      global.why_in_sonde = *reason;
      has_changed = true;
    }
  }
  for (Handler& handler : program.handlers) {
    if (handler.site().runs_in_kernel() && handler.body.in_sonde) choose_logged(handler.body, program);
    if (runs_meanwhile(handler.site().kind)) choose_moment(handler, program, uses);
  }
  return {};
}

}  // namespace sonde::script
