// The passes over a whole program, in their order.
#pragma once

#include "script/compile/tree.h"

namespace sonde::script {

// Also numbers the nodes. May be run again once there are more handlers.
Result<void> infer_types(Program& program);

// Decides which side runs each node and holds each global.
//
// The kernel runs what it can of an event's handler, and logs the values that the rest needs. sonde runs the
// rest from that log. Where only sonde can tell which way a test goes, the kernel goes both ways and changes
// nothing.
//
// A timer runs in sonde, and must see the globals as they were at one moment, and change them at that moment.
// If it uses any that the kernel has, it gets a kernel part: a second tree, which under a lock copies those
// globals for sonde and makes the timer's changes to them. sonde then runs the whole timer on the copies. A
// change that the kernel cannot work out moves the global to sonde. The same moment `begins_generation` for
// gathered globals, and `divides_records` into those that sonde finishes before the timer and after it.
Result<void> stage(Program& program);

// Finds how long each string can be.
void bound_texts(Program& program);

// Decides which handlers take which lock, and where.
void plan_locks(Program& program);

// The ids of the places that Node::escape names.
constexpr uint32_t end_of(const Node& block) { return 2 * block.id; }
constexpr uint32_t end_of_guess(const Node& guessed) { return 2 * guessed.id + 1; }

// Whether the node itself can fail where the kernel runs it.
bool can_fail(const Node& node, const Program& program);

}  // namespace sonde::script
