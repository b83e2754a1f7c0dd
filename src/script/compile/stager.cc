#include "script/compile/stager.h"

#include <algorithm>

#include "script/compile/passes.h"

namespace sonde::script {
namespace {

using Kind = Node::Kind;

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

// Whether the statement may jump to a label outside itself.
bool leaves(const Node& statement) {
  std::set<uint32_t> own;
  bool found = false;
  for_each_node(statement, [&](const Node& node) {
    if (node.kind == Kind::block) own.insert(node.slot);
    found |= node.kind == Kind::leave && !own.contains(node.slot);
  });
  return found;
}

// One pass over a handler, in the order in which it runs, which tracks the locals whose values the kernel
// knows.
class Stager {
 public:
  Stager(Program& program, Handler& handler, std::vector<GlobalUses>& uses, std::vector<bool>& replayed)
      : program_(program),
        handler_(handler),
        uses_(uses),
        replayed_(replayed),
        is_timer_(!handler.site().runs_in_kernel()),
        unknown_(handler.locals.size()) {}

  Result<bool> run() {
    walk(handler_.body);
    for (Routine& routine : handler_.routines)
      for_each_node(routine.body, [&](Node& node) { give_up(node); });
    TRY(outcome_);
    return has_changed_;
  }

 private:
  // For each local whose value the kernel does not know, the place that is the reason.
  using Unknowns = std::vector<std::optional<Location>>;

  struct Scope {
    const Node* node;
    enum { block, speculation, try_catch } kind;
    bool is_uncertain = false;  // Whether sonde may take another path than the kernel within this scope.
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

  // Finds the place that made this value unknown to the kernel, for messages.
  Location origin_of(const Node& node) const {
    const auto inner = std::ranges::find(node.operands, false, &Node::in_kernel);
    if (node.kind == Kind::format || node.kind == Kind::native) return node.at;
    if (inner != node.operands.end()) return origin_of(*inner);
    if (node.kind == Kind::local) return unknown_[node.slot].value_or(node.at);
    const bool is_moved = node.is_on_global() && program_.globals[node.slot].why_in_sonde.source != nullptr;
    return is_moved ? program_.globals[node.slot].why_in_sonde : node.at;
  }

  // Gives sonde a node of a recursive function, which the kernel cannot run.
  void give_up(Node& node) {
    only_sonde(node);
    if (node.is_on_global()) note_deferred(node);
    if (outcome_ && !is_timer_ && asks_about_event(node))
      outcome_ = error_at(node.at,
                          "a function that calls itself runs in sonde, once the event has passed, and cannot "
                          "ask about the event; pass this in as an argument, or write a loop");
  }

  void note_deferred(const Node& node) {
    if (is_timer_ && !(node.changes_global() && program_.globals[node.slot].is_copied)) return;
    std::optional<Location>& first =
        node.changes_global() ? uses_[node.slot].deferred_change : uses_[node.slot].deferred_read;
    if (!is_final_) first = first.value_or(node.at);
  }

  bool is_certain() const { return std::ranges::none_of(scopes_, &Scope::is_uncertain); }
  static uint32_t escape_to(const Scope& scope) {
    return scope.kind == Scope::speculation ? end_of_speculation(*scope.node) : end_of(*scope.node);
  }

  void note_enclosing_scope(Node& node) {
    const auto scope = std::find_if(scopes_.rbegin(), scopes_.rend(), [](const Scope& one) {
      return one.is_uncertain || one.kind == Scope::try_catch;
    });
    node.is_certain = is_certain();
    node.is_caught = scope != scopes_.rend() && scope->kind == Scope::try_catch;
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
      case Kind::try_catch: walk_try_catch(node); break;
      default: walk_operation(node);
    }
    if (std::ranges::any_of(node.operands, &Node::in_sonde)) needs_sonde(node);
  }

  void walk_operation(Node& node) {
    for (Node& operand : node.operands) walk(operand);
    note_enclosing_scope(node);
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
    if (!node.in_kernel) return note_deferred(node);
    if (is_timer_) return;
    GlobalUses& uses = uses_[node.slot];
    const bool clears_scalar = node.kind == Kind::erase && !global.is_array();
    uses.kernel_changes |= node.changes_global();
    uses.kernel_adds |= node.kind == Kind::add || node.kind == Kind::sample;
    uses.kernel_assigns |= node.kind == Kind::set_global || clears_scalar;
    uses.kernel_reads |=
        !node.changes_global() || node.kind == Kind::erase || (node.kind == Kind::add && node.is_used);
  }

  // Statements that are sure to be followed by exit() see globals that no longer change, so sonde can run
  // them without taking those globals from the kernel. Returns the index of the first, or SIZE_MAX if none
  // needs that.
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

  // The kernel runs these parts without knowing whether sonde will.
  void speculate(const Node& whole, std::initializer_list<Node*> parts) {
    scopes_.push_back({&whole, Scope::speculation, true});
    for (Node* part : parts) walk(*part);
    scopes_.pop_back();
    forget_set_in(whole);
  }

  void walk_choice(Node& node) {
    Node& first = node.operands[1];
    Node& second = node.operands[2];
    walk(node.operands[0]);
    if (!node.operands[0].in_kernel) {
      speculate(first, {&first});
      speculate(second, {&second});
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

  // The kernel jumps no further than the end of the code that it is running speculatively.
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

  // In a loop that the kernel cannot follow, whatever it can compute is the same in every iteration, so it
  // runs one.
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
      note_enclosing_scope(node);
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
      speculate(node, {&test, &node.operands[1], &node.operands[2]});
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
    speculate(node, {&node.operands[1]});
    --loops_;
  }

  void walk_try_catch(Node& node) {
    Node& body = node.operands[0];
    Node& handler = node.operands[1];
    if (node.in_sonde || node.slot != kNone) {
      speculate(body, {&body});
      if (node.slot != kNone) unknown_[node.slot] = node.at;
      speculate(handler, {&handler});
      return only_sonde(node);
    }
    Unknowns other = unknown_;
    scopes_.push_back({&node, Scope::try_catch});
    walk(body);
    scopes_.pop_back();
    std::swap(other, unknown_);
    walk(handler);
    merge(unknown_, other);
  }

  Program& program_;
  Handler& handler_;
  std::vector<GlobalUses>& uses_;
  std::vector<bool>& replayed_;
  const bool is_timer_;  // Whether the handler is a timer's kernel part.
  Unknowns unknown_;
  std::vector<Scope> scopes_;
  size_t loops_ = 0;
  bool is_final_ = false;  // The walk is past start_of_final_part().
  bool has_changed_ = false;
  Result<void> outcome_;
};

}  // namespace

Result<bool> stage_handler(Program& program, Handler& handler, std::vector<GlobalUses>& uses,
                           std::vector<bool>& replayed) {
  return Stager{program, handler, uses, replayed}.run();
}

}  // namespace sonde::script
