// The check for room on the stack with which most Go functions begin.
#pragma once

#include "symbols/code/object_code.h"

namespace sonde {

// Returns the address of the first instruction behind the check, or the function's start if it has none. A
// function that lacks room starts again once its stack has grown, so each call gets here just once.
uint64_t past_go_stack_check(const ObjectCode& code, const CodeUnit& unit);

}  // namespace sonde
