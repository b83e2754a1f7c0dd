// Functions that make nodes, and fold constants as they do.
#pragma once

#include "script/compile/tree.h"

namespace sonde::script {

template <typename... Operands>
Node node_of(Node::Kind kind, Location at, Operands... operands) {
  Node made{kind, at};
  (made.operands.push_back(std::move(operands)), ...);
  return made;
}

template <typename Enum>
Node with_detail(Node node, Enum detail, int64_t number = 0) {
  node.detail = static_cast<uint8_t>(detail);
  node.number = number;
  return node;
}

inline Node with_slot(Node node, uint32_t slot) {
  node.slot = slot;
  return node;
}

inline Node number_node(Location at, int64_t number) {
  return with_detail(node_of(Node::Kind::number, at), 0, number);
}
inline Node context_node(Location at, Context what, int64_t which = 0) {
  return with_detail(node_of(Node::Kind::context, at), what, which);
}
inline Node set_local_node(Location at, uint32_t slot, Node value) {
  return with_slot(node_of(Node::Kind::set_local, at, std::move(value)), slot);
}

Node text_node(Location at, std::string text);
Node arithmetic_node(Location at, ir::Op op, Node a, Node b);
Node comparison_node(Location at, ir::Condition condition, Node a, Node b);
// Extends the low `bits` of the value, with or without their sign.
Node extended_node(Node value, uint32_t bits, bool is_signed);
// Returns `last` itself if nothing comes before it.
Node sequence_node(std::vector<Node> before, Node last);

}  // namespace sonde::script
