#include "symbols/code/go_prologue.h"

#include <algorithm>

#include "symbols/code/instruction.h"

namespace sonde {

// The check compares the stack pointer with one of two bounds in the goroutine.
uint64_t past_go_stack_check(const ObjectCode& code, const CodeUnit& unit) {
  constexpr size_t kLongestCheck = 6;
  const std::vector<Instruction> body = decode_range(code.elf(), unit.start, unit.end);
  for (size_t i = 0; i + 2 < std::min(body.size(), kLongestCheck + 2); ++i) {
    const bool reads_bound =
        body[i].base == Base::other && (body[i].displacement == 0x10 || body[i].displacement == 0x18);
    const auto is_regrowth = [&](const Instruction& one) {
      return one.address > body[i + 1].target && one.flow == Flow::jump && one.target == unit.start;
    };
    if (reads_bound && body[i + 1].flow == Flow::conditional_jump && std::ranges::any_of(body, is_regrowth))
      return body[i + 2].address;
  }
  return unit.start;
}

}  // namespace sonde
