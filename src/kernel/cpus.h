#pragma once

#include <string_view>
#include <vector>

#include "base/result.h"

namespace sonde {

// Parses a list such as "0,2-3" into sorted numbers without repeats. An error has a caret under the fault.
Result<std::vector<int>> parse_cpu_list(std::string_view list);

Result<std::vector<int>> online_cpus();

}  // namespace sonde
