// Which functions may be hooked, and which of those may be timed.
//
// Patching an entry is safe only if the code really is a function that calls arrive at, and nothing knows its
// instructions by their addresses. Timing also replaces the return address with a thunk's, which breaks code
// that reads that address or switches stacks. The first kind of hazard gets a function skipped, and the
// second leaves it counted but not timed. Both are found from the scan of the code and from lists of names.
#pragma once

#include <string_view>

#include "engine/patch/plan/code_scan.h"

namespace sonde::patch {

// Why an inlined copy or a marker is only counted.
constexpr std::string_view kIsInlined = "it is inlined";
constexpr std::string_view kIsMarker = "it is a marker, which has no duration";

// Why no call in the object is timed, if the agent is injected; see services.h.
constexpr std::string_view kHasUnknownUnwinder =
    "the program is static and stripped, and its unwinder is not known";

// Whether the unit has no name and begins with a frame already made, and so is a block of some function.
bool is_fragment(const CodeUnit& unit, const UnitFacts& facts);

// Why no function of the object can be hooked; empty if they can.
std::string object_refusal(const ObjectCode& code, bool counts_go);

// Why the unit's entry must be left alone; empty if it need not be.
std::string_view entry_refusal(const CodeUnit& unit, const CodeScan& scan);

// Why calls may be counted but not followed to their return; empty if they may be.
std::string_view untimed_reason(std::string_view symbol);
std::string_view untimed_reason(const CodeUnit& unit, const UnitFacts& facts);
// Interns a reason that was read from a stored plan. Empty if the text is none of the reasons above.
std::string_view known_untimed_reason(std::string_view text);

}  // namespace sonde::patch
