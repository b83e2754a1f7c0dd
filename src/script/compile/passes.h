// The passes over a whole program, in the order in which they run.
#pragma once

#include "script/compile/tree.h"

namespace sonde::script {

// Gives each node, local and global its type, and numbers the nodes. It may run again after handlers are
// added.
Result<void> infer_types(Program& program);

// Decides which side, the kernel or sonde, runs each node and holds each global. stage.cc explains how.
Result<void> stage(Program& program);

// Finds the greatest length that each string can have.
void bound_texts(Program& program);

// Decides which handlers take which lock, and where.
void plan_locks(Program& program);

// The two kinds of value of Node::escape: the end of a block, and the end of code that is run speculatively.
constexpr uint32_t end_of(const Node& block) { return 2 * block.id; }
constexpr uint32_t end_of_speculation(const Node& node) { return 2 * node.id + 1; }

// Whether the node itself can fail where the kernel runs it.
bool can_fail(const Node& node, const Program& program);

}  // namespace sonde::script
