// In the kernel, a string takes the room of the longest that it could be, and a key is hashed whole. So tight
// bounds save both memory and time. This pass raises each bound from zero until none grows.
#include <algorithm>

#include "script/compile/passes.h"

namespace sonde::script {
namespace {

using Kind = Node::Kind;

class Bounds {
 public:
  explicit Bounds(Program& program)
      : program_(program), most_(static_cast<uint32_t>(program.limits.text_size - 1)) {}

  void run() {
    constexpr int kExactRounds = 8;
    for (Global& global : program_.globals) {
      global.longest_keys.resize(global.keys.size());
      raise(global.longest, global.initial.word.size());
    }
    for (int round = 0; round == 0 || std::exchange(has_grown_, false); ++round) {
      // A string that still grows is being appended to in a loop, or by each event, so it is widened to the
      // limit.
      widens_ = round >= kExactRounds;
      for (Handler& part : program_.timer_parts) walk(part.body, part);
      for (Handler& handler : program_.handlers) {
        walk(handler.body, handler);
        for (Routine& routine : handler.routines) walk(routine.body, handler);
      }
    }
  }

 private:
  void raise(uint32_t& bound, size_t length) {
    if (std::min<size_t>(length, most_) <= bound) return;
    bound = widens_ ? most_ : static_cast<uint32_t>(std::min<size_t>(length, most_));
    has_grown_ = true;
  }

  size_t at_most(size_t length, const Node& limit) const {
    return limit.kind == Kind::number ? std::min(length, static_cast<size_t>(limit.number)) : length;
  }

  size_t walk_global(const Node& node, Handler& handler) {
    Global& global = program_.globals[node.slot];
    const bool reaches_kernel =
        node.in_kernel || (global.home == Global::Home::kernel && node.changes_global());
    for (size_t i = 0; reaches_kernel && i < node.keys().size(); ++i)
      raise(global.longest_keys[i], node.keys()[i].longest);
    for (size_t i = 0; i < node.locals.size(); ++i) {
      const bool is_known = global.home == Global::Home::kernel && i < global.keys.size();
      if (node.locals[i] != kNone)
        raise(handler.locals[node.locals[i]].longest, is_known ? global.longest_keys[i] : most_);
    }
    if (node.kind == Kind::set_global && reaches_kernel) raise(global.longest, node.operands.back().longest);
    if (node.kind == Kind::set_global) return node.operands.back().longest;
    return global.home == Global::Home::kernel && node.kind == Kind::global ? global.longest : most_;
  }

  size_t longest_of(const Node& node, Handler& handler) {
    const std::vector<Node>& operands = node.operands;
    if (node.is_on_global()) return walk_global(node, handler);
    if (node.kind == Kind::try_catch && node.slot != kNone) raise(handler.locals[node.slot].longest, most_);
    for (size_t i = 0; node.kind == Kind::call && i < operands.size(); ++i)
      raise(handler.locals[handler.routines[node.slot].first_local + i].longest, operands[i].longest);
    if (!node.is_text()) return 0;
    size_t longest = 0;
    switch (node.kind) {
      case Kind::text: return node.text.size();
      case Kind::empty:
      case Kind::any: return 0;
      case Kind::site_fact:
        for (const Site& site : *handler.sites)
          longest = std::max(longest, text_of(site, node.as<SiteFact>()).size());
        return longest;
      case Kind::context: return ir::kNameCapacity - 1;
      case Kind::read_text: return at_most(most_, operands[1]);
      case Kind::concatenation: return operands[0].longest + operands[1].longest;
      case Kind::slice: return at_most(operands[0].longest, operands[2]);
      case Kind::pick: return std::ranges::max(names_in(node.as<NameTable>()), {}, &std::string::size).size();
      case Kind::set_local: raise(handler.locals[node.slot].longest, operands[0].longest); [[fallthrough]];
      case Kind::local: return handler.locals[node.slot].longest;
      case Kind::sequence: return operands.back().longest;
      case Kind::choice: return std::max(operands[1].longest, operands[2].longest);
      default: return most_;
    }
  }

  void walk(Node& node, Handler& handler) {
    for (Node& operand : node.operands) walk(operand, handler);
    const size_t longest = longest_of(node, handler);
    node.longest = node.is_text() ? static_cast<uint32_t>(std::min<size_t>(longest, most_)) : 0;
  }

  Program& program_;
  const uint32_t most_;
  bool has_grown_ = false;
  bool widens_ = false;
};

}  // namespace

void bound_texts(Program& program) { Bounds{program}.run(); }

}  // namespace sonde::script
