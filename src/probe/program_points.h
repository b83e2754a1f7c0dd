// The instructions at which uprobes see a program's calls begin and end.
//
// A uretprobe replaces the return address, which breaks exceptions, longjmp and Go's moving stacks. So sonde
// decodes the function instead, and puts a plain uprobe on each way out: every return, and every jump that is
// a tail call. A jump back to the entry gets one too, so that a loop is not counted as a new call.
#pragma once

#include <span>

#include "symbols/code/object_code.h"
#include "symbols/dwarf/debug_info.h"

namespace sonde {

struct ProbePoint {
  static constexpr uint8_t kAlways = 16;

  uint64_t address = 0;
  uint8_t size = 0;
  const CodeUnit* unit = nullptr;  // The entry unit whose parameters apply here.
  bool enters = false;
  // The next three take effect only if `condition`, which is that of a conditional jump, holds.
  bool leaves = false;
  bool has_result = false;      // The point leaves by returning, and not by a tail call.
  bool loops_to_entry = false;  // The point leads to an entry of the same function, and so to no new call.
  uint8_t condition = kAlways;
  // The instruction only pops the return address, so a handler may make the return itself. That is never so
  // at an entry, where another tool's return probe may replace the address.
  bool is_plain_return = false;

  // Whether the point is a function's entry and nothing else. A marker or a statement has no unit.
  bool is_plain_entry() const { return unit != nullptr && enters && !leaves && !loops_to_entry; }
};

struct FunctionPoints {
  std::vector<ProbePoint> points;  // By address.
  std::string refusal;             // Why the function cannot be probed, or empty if it can.
  std::string untimed_reason;      // Why its returns cannot be followed, or empty if they can.
  bool on_goroutine = false;
  bool borrows_exits = false;  // It jumps into the middle of another function, whose calls end there too.
};

// `entries` are the units through which one function is called: itself, its clones and its parts.
FunctionPoints find_points(const ObjectCode& code, std::span<const CodeUnit* const> entries, bool with_exits);

// Returns the address of the entry probe: past what the kernel cannot step, and past Go's stack check.
Result<uint64_t> entry_address(const ObjectCode& code, const CodeUnit& unit);

// Whether an instruction of a known function begins there, and the kernel can step over it.
bool can_probe_at(const ObjectCode& code, uint64_t address);

// Returns the instruction that runs once each time that an inlined copy begins. There is none if a loop
// within the copy leads back to its start.
std::optional<uint64_t> inlined_entry(const ObjectCode& code, const DebugInfo& debug_info,
                                      const CodePoint& copy);

// Returns why no probe belongs on the unit's entry, or nothing if one may go there.
std::string_view why_not_called(const ObjectCode& code, const CodeUnit& unit);

// Whether the unwind table says that the unit has no caller, as with _start.
bool is_outermost(const ObjectCode& code, const CodeUnit& unit);

// Whether a jump within the unit leads backwards to the address.
bool is_loop_head(const ObjectCode& code, const CodeUnit& unit, uint64_t address);

}  // namespace sonde
