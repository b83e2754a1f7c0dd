// The native functions on floating-point numbers, which a script holds as the bits of a double.
#pragma once

#include "script/compile/natives.h"

namespace sonde::script {

std::span<const Native> floating_natives();

}  // namespace sonde::script
