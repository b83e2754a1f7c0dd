// A probe's arguments, in the language in which the kernel's probe events fetch values.
#pragma once

#include "probe/named/code.h"

namespace sonde::named {

// Whether the argument names a variable, and is neither arg1 to arg6 nor already in the kernel's syntax.
bool names_variable(std::string_view argument);

// Each argument is [NAME=]VALUE[:TYPE], where VALUE is a variable with any fields, arg1 to arg6,
// $params or $vars, or what the kernel takes as it is: %di, $retval, @symbol, +8(%si).
Result<std::vector<std::string>> fetches_at(Code& code, const Site& site, bool on_return,
                                            std::span<const std::string> arguments,
                                            std::vector<std::string>& notes);

}  // namespace sonde::named
