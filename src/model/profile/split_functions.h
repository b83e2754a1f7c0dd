// Puts together a function that the compiler has inlined in some places.
//
// An inlined copy has no call to follow, but it can be counted where it begins. GCC may also inline only a
// function's head, and leave the rest as a tail that the heads call. The tail's time is the function's, and
// its calls have been counted at the heads already. The engines record each piece as a function of its own.
#pragma once

#include "model/profile/profile.h"

namespace sonde {

// The pieces of one function are those with the same path and symbol.
void join_split_functions(Profile& profile);

}  // namespace sonde
