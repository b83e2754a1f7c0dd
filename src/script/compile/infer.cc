// Type inference, by union-find. Values that must have the same type are joined in one class, which takes the
// first type that any of them is known to have. A class whose type stays unknown is a number.
#include <array>

#include "script/compile/natives.h"
#include "script/compile/passes.h"

namespace sonde::script {
namespace {

using Kind = Node::Kind;
using Class = uint32_t;

const char* name_of(ValueType type) {
  return type == ValueType::text ? "a string" : type == ValueType::number ? "a number" : "statistics";
}

ValueType type_of_letter(char letter) { return letter == 's' ? ValueType::text : ValueType::number; }

class Inference {
 public:
  explicit Inference(Program& program) : program_(program) {}

  Result<void> run() {
    for (const Global& global : program_.globals) {
      ValueType type = ValueType::unknown;
      if (global.initial)
        type = global.initial.form == Syntax::Form::text ? ValueType::text : ValueType::number;
      globals_.push_back(make(type, global.at));
      for (size_t i = 0; i < arity_of(global); ++i) make(ValueType::unknown, global.at);
    }
    std::vector<Classes> handlers;
    for (Handler& handler : program_.handlers) handlers.push_back(TRY(walk(handler)));
    for (size_t slot = 0; slot < globals_.size(); ++slot) {
      Global& global = program_.globals[slot];
      global.type = settled(globals_[slot]);
      global.keys.clear();
      for (Class i = 0; i < arity_of(global); ++i) global.keys.push_back(settled(globals_[slot] + 1 + i));
    }
    for (size_t i = 0; i < handlers.size(); ++i) TRY(settle(program_.handlers[i], handlers[i]));
    return {};
  }

 private:
  struct Member {
    Class parent;
    ValueType type;
    Location since;
  };
  struct Classes {
    Class first_local = 0;
    Class first_routine = 0;
    std::vector<Class> nodes;
  };

  static size_t arity_of(const Global& global) {
    return global.arity.value_or(global.is_sized || global.wraps ? 1 : 0);
  }

  Class make(ValueType type, Location at) {
    members_.push_back({static_cast<Class>(members_.size()), type, at});
    return members_.back().parent;
  }

  Member& root(Class one) {
    while (members_[one].parent != one) one = members_[one].parent = members_[members_[one].parent].parent;
    return members_[one];
  }

  ValueType settled(Class one) {
    return root(one).type == ValueType::unknown ? ValueType::number : root(one).type;
  }

  Result<void> join(Class needed, Class given, Location at, const std::string& whose = {}) {
    Member& a = root(needed);
    Member& b = root(given);
    if (a.type != ValueType::unknown && b.type != ValueType::unknown && a.type != b.type) {
      if (!whose.empty())
        return error_at(at, "type mismatch: this is {}, and {} is {} since {}", name_of(b.type), whose,
                        name_of(a.type), a.since.text());
      const char* advice = "; . joins strings, and strtol() reads a number";
      if (a.type == ValueType::text) advice = "; sprint() makes one";
      if (b.type == ValueType::statistics) advice = "; take its @count, @sum or @avg";
      return error_at(at, "type mismatch: this is {}, where {} is needed{}", name_of(b.type), name_of(a.type),
                      advice);
    }
    if (a.type == ValueType::unknown) {
      a.parent = b.parent;
    } else {
      b.parent = a.parent;
    }
    return {};
  }

  Result<void> need(Node& operand, ValueType type) {
    return join(make(type, operand.at), TRY(walk(operand)), operand.at);
  }

  Result<Class> typed(Node& node, std::string_view letters) {
    for (size_t i = 0; i < node.operands.size(); ++i)
      TRY(need(node.operands[i], type_of_letter(letters[i + 1])));
    return make(type_of_letter(letters[0]), node.at);
  }

  Result<Classes> walk(Handler& handler) {
    handler_ = &handler;
    now_ = {static_cast<Class>(members_.size())};
    for (const Local& local : handler.locals) make(local.type, local.at);
    now_.first_routine = static_cast<Class>(members_.size());
    for (const Routine& routine : handler.routines) make(ValueType::unknown, routine.body.at);
    TRY(walk(handler.body, false));
    for (Class i = 0; i < handler.routines.size(); ++i)
      TRY(join(now_.first_routine + i, TRY(walk(handler.routines[i].body)), handler.routines[i].body.at));
    return std::move(now_);
  }

  Result<Class> walk(Node& node, bool is_used = true) {
    node.id = static_cast<uint32_t>(now_.nodes.size());
    node.is_used = is_used;
    now_.nodes.emplace_back();
    const Class own = TRY(node.is_on_global() ? walk_global(node) : walk_other(node));
    return now_.nodes[node.id] = own;
  }

  Result<void> join_local(uint32_t slot, Class given, Location at) {
    return join(now_.first_local + slot, given, at, fmt::format("'{}'", handler_->locals[slot].name));
  }

  Result<Class> walk_global(Node& node) {
    const Class value = globals_[node.slot];
    const std::string name = fmt::format("'{}'", program_.globals[node.slot].name);
    const auto holds = [&](ValueType type) { return join(value, make(type, node.at), node.at, name); };
    const size_t first_key = node.kind == Kind::foreach ? 2 : 0;
    if (node.kind == Kind::foreach) {
      TRY(need(node.operands[0], ValueType::number));
      for (Class i = 0; i + 1 < node.locals.size(); ++i)
        TRY(join_local(node.locals[i], value + 1 + i, node.at));
      if (node.locals.back() != kNone) TRY(join_local(node.locals.back(), value, node.at));
      if (!node.text.empty()) TRY(holds(ValueType::statistics));
    }
    for (Class i = 0; i < node.keys().size(); ++i) {
      Node& key = node.operands[first_key + i];
      TRY(join(value + 1 + i, TRY(walk(key)), key.at, fmt::format("key {} of {}", i + 1, name)));
    }
    if (node.kind == Kind::foreach) TRY(walk(node.operands[1], false));
    if (node.kind == Kind::set_global)
      TRY(join(value, TRY(walk(node.operands.back())), node.operands.back().at, name));
    if (node.kind == Kind::global || node.kind == Kind::set_global) return value;
    if (node.kind != Kind::foreach && node.keys().size() != node.operands.size())
      TRY(need(node.operands.back(), ValueType::number));
    if (node.kind == Kind::add) TRY(holds(ValueType::number));
    if (node.kind == Kind::sample || node.kind == Kind::extract || node.kind == Kind::histogram)
      TRY(holds(ValueType::statistics));
    return make(node.kind == Kind::histogram ? ValueType::text : ValueType::number, node.at);
  }

  Result<Class> walk_other(Node& node) {
    std::vector<Node>& operands = node.operands;
    switch (node.kind) {
      case Kind::text: return make(ValueType::text, node.at);
      case Kind::empty:
      case Kind::any: return make(ValueType::unknown, node.at);
      case Kind::site_fact: return typed(node, node.as<SiteFact>() < SiteFact::number ? "s" : "n");
      case Kind::context: return typed(node, node.as<Context>() == Context::name ? "s" : "n");
      case Kind::read_text:
      case Kind::pick: return typed(node, "snn");
      case Kind::concatenation: return typed(node, "sss");
      case Kind::slice: return typed(node, "ssnn");
      case Kind::length:
      case Kind::byte:
      case Kind::raise: return typed(node, "nsn");
      case Kind::native: return typed(node, natives()[node.slot].types);
      case Kind::comparison: {
        const Class left = TRY(walk(operands[0]));
        TRY(join(left, TRY(walk(operands[1])), operands[1].at));
        break;
      }
      case Kind::set_local:
        TRY(join_local(node.slot, TRY(walk(operands[0])), operands[0].at));
        [[fallthrough]];
      case Kind::local: return now_.first_local + node.slot;
      case Kind::sequence:
        for (size_t i = 0; i + 1 < operands.size(); ++i) TRY(walk(operands[i], false));
        if (!operands.empty()) return walk(operands.back(), node.is_used);
        break;
      case Kind::choice: {
        TRY(need(operands[0], ValueType::number));
        const Class first = TRY(walk(operands[1], node.is_used));
        const Class second = TRY(walk(operands[2], node.is_used));
        if (node.is_used) TRY(join(first, second, operands[2].at));
        return first;
      }
      case Kind::block:
      case Kind::try_catch:
      case Kind::loop:
        if (node.kind == Kind::try_catch && node.slot != kNone)
          TRY(join_local(node.slot, make(ValueType::text, node.at), node.at));
        for (Node& operand : operands) {
          if (node.kind == Kind::loop && &operand == operands.data()) {
            TRY(need(operand, ValueType::number));
          } else {
            TRY(walk(operand, false));
          }
        }
        break;
      case Kind::call:
        for (uint32_t i = 0; i < operands.size(); ++i)
          TRY(join_local(handler_->routines[node.slot].first_local + i, TRY(walk(operands[i])),
                         operands[i].at));
        return now_.first_routine + node.slot;
      case Kind::format:
      case Kind::print: {
        size_t next = 0;
        for (const Conversion& conversion : *node.format) {
          for (const ValueType type : conversion.arguments()) TRY(need(operands[next++], type));
        }
        if (node.kind == Kind::format) return make(ValueType::text, node.at);
        break;
      }
      default: return typed(node, "nnn");
    }
    return make(ValueType::number, node.at);
  }

  Result<void> settle(Handler& handler, const Classes& classes) {
    for (Class slot = 0; slot < handler.locals.size(); ++slot)
      handler.locals[slot].type = settled(classes.first_local + slot);
    Result<void> outcome;
    handler.for_each([&](Node& node) {
      node.type = settled(classes.nodes[node.id]);
      if (!node.is_on_global()) return;
      const Global& global = program_.globals[node.slot];
      const bool takes_value = node.kind == Kind::global || node.kind == Kind::set_global ||
                               (node.kind == Kind::foreach && node.locals.back() != kNone);
      if (outcome && takes_value && global.type == ValueType::statistics)
        outcome = error_at(node.at,
                           "'{}' is statistics, which only <<< changes; take its @count, @sum, @min, @max, "
                           "@avg or @hist_log",
                           global.name);
    });
    return outcome;
  }

  Program& program_;
  std::vector<Member> members_;
  std::vector<Class> globals_;  // Each global's class. The classes of its keys have the next numbers.
  Handler* handler_ = nullptr;
  Classes now_;
};

}  // namespace

Result<void> infer_types(Program& program) { return Inference{program}.run(); }

}  // namespace sonde::script
