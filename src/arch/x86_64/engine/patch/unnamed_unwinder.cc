// Finds libgcc's _Unwind_Find_FDE in a stripped program.
//
// Its only caller in the unwinder is uw_frame_state_for. That function also recognises a signal's return
// trampoline by its bytes, and no other code has those bytes as a constant. It passes the look-up a pointer
// to the member `bases` of its context, which the ABI of libgcc keeps at a fixed offset.
#include <algorithm>

#include "engine/patch/plan/services.h"
#include "symbols/code/instruction.h"

namespace sonde::patch {
namespace {

// The last eight bytes of "mov rax, 15; syscall".
constexpr std::string_view kSignalReturn{"\xc7\xc0\x0f\x00\x00\x00\x0f\x05", 8};
constexpr int64_t kBasesOffset = 0xa8;

const CodeUnit* lookup_called_by(const ObjectCode& code, const CodeUnit& unit) {
  bool has_bases = false;
  for (const Instruction& instruction : decode_range(code.elf(), unit.start, unit.end)) {
    has_bases |= instruction.role == Role::load_address && instruction.displacement == kBasesOffset;
    if (!has_bases || instruction.flow != Flow::call) continue;
    const CodeUnit* callee = code.unit_at(instruction.target);
    return callee != nullptr && callee->start == instruction.target ? callee : nullptr;
  }
  return nullptr;
}

}  // namespace

const CodeUnit* find_unnamed_table_lookup(const ObjectCode& code) {
  for (const Segment& segment : code.elf().segments()) {
    const std::string_view bytes = segment.executable() ? as_text(segment.bytes) : "";
    for (size_t at = bytes.find(kSignalReturn); at != bytes.npos; at = bytes.find(kSignalReturn, at + 1)) {
      const CodeUnit* unit = code.unit_at(segment.address + at);
      if (const CodeUnit* lookup = unit != nullptr ? lookup_called_by(code, *unit) : nullptr) return lookup;
    }
  }
  return nullptr;
}

}  // namespace sonde::patch
