// The instructions at which the kernel's probes see a program's calls begin and end.
//
// No return address is ever replaced, so exceptions, longjmp and Go's moving stacks go on as ever.
#pragma once

#include <span>

#include "symbols/code/object_code.h"
#include "symbols/dwarf/debug_info.h"

namespace sonde {

struct ProbePoint {
  static constexpr uint8_t kAlways = 16;

  uint64_t address = 0;
  uint8_t size = 0;
  const CodeUnit* unit = nullptr;  // The entry whose parameters it goes by.
  bool enters = false;
  // These take effect only if `condition`, a conditional jump's, holds.
  bool leaves = false;
  bool has_result = false;      // It leaves by returning, and not by jumping to another function.
  bool loops_to_entry = false;  // It leads to an entry of the same function, and so to no new call.
  uint8_t condition = kAlways;
  // It only takes the return address off the stack, and is no entry, where a return probe may replace that.
  bool is_plain_return = false;
};

struct FunctionPoints {
  std::vector<ProbePoint> points;  // By address.
  std::string refusal;             // Why it cannot be probed, if so.
  std::string untimed_reason;      // Why its returns cannot be followed, if so.
  bool on_goroutine = false;
};

// `entries` are the units through which one function is called: itself, its clones and its parts.
FunctionPoints find_points(const ObjectCode& code, std::span<const CodeUnit* const> entries, bool with_exits);

// Where a call is seen to begin: past what the kernel cannot step, and past Go's check of the stack.
Result<uint64_t> entry_address(const ObjectCode& code, const CodeUnit& unit);

// Whether an instruction of a known function begins there, and the kernel can step over it.
bool can_probe_at(const ObjectCode& code, uint64_t address);

// The instruction that runs once each time that an inlined copy begins. There is none if a loop of the copy's
// own leads back to its start.
std::optional<uint64_t> inlined_entry(const ObjectCode& code, const DebugInfo& debug_info,
                                      const CodePoint& copy);

// Why no probe belongs on the unit's entry. Empty if one may.
std::string_view why_not_called(const ObjectCode& code, const CodeUnit& unit);

bool is_outermost(const ObjectCode& code, const CodeUnit& unit);

// Whether some jump within the unit leads to the address, other than from before it.
bool is_loop_head(const ObjectCode& code, const CodeUnit& unit, uint64_t address);

}  // namespace sonde
