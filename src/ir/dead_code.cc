#include "ir/dead_code.h"

namespace sonde::ir {

// Outside loops, a value is used only after it has been set. So one backward pass finds whole chains.
void remove_dead_code(Program& program, uint32_t results) {
  std::vector<int> uses(program.frame.size());
  for (const Instruction& one : program.instructions)
    for_each_use(one, program, [&](uint32_t used) { ++uses[used]; });
  for (auto at = static_cast<uint32_t>(program.instructions.size()); at-- > 0;) {
    Instruction& one = program.instructions[at];
    const bool only_computes =
        one.op <= Op::shift_right_signed || one.op == Op::input || one.op == Op::table_word;
    if (!only_computes || one.to < results || uses[one.to] != 0) continue;
    for_each_use(one, program, [&](uint32_t used) { --uses[used]; });
    one = {.op = Op::jump, .target = at + 1};
  }
}

}  // namespace sonde::ir
