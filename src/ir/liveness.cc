#include "ir/liveness.h"

#include <utility>

namespace sonde::ir {

Liveness::Liveness(const Program& program) : live_(program.instructions.size() + 1) {
  const std::vector<Instruction>& code = program.instructions;
  const auto size = static_cast<uint32_t>(code.size());
  std::set<uint32_t> borders{0, size};
  for (uint32_t at = 0; at < size; ++at) {
    if (may_go_to_target(code[at].op)) borders.insert({at + 1, code[at].target});
  }
  const std::vector<uint32_t> starts(borders.begin(), borders.end());

  // A backward data-flow analysis. Only loops jump backwards, so it takes about one pass for each nesting
  // level.
  for (bool changed = true; std::exchange(changed, false);) {
    for (size_t block = starts.size() - 1; block-- > 0;) {
      const uint32_t end = starts[block + 1];
      const Instruction& last = code[end - 1];
      std::set<uint32_t> live = may_fall_through(last.op) ? live_[end] : std::set<uint32_t>{};
      if (may_go_to_target(last.op) || last.op == Op::end_loop) {
        const std::set<uint32_t>& there = live_[last.op == Op::end_loop ? last.target + 1 : last.target];
        live.insert(there.begin(), there.end());
      }
      for (uint32_t at = end; at-- > starts[block];) {
        if (sets_variable(code[at].op)) live.erase(code[at].to);
        for_each_use(code[at], program, [&](uint32_t variable) { live.insert(variable); });
      }
      changed |= live != live_[starts[block]];
      live_[starts[block]] = std::move(live);
    }
  }
}

}  // namespace sonde::ir
