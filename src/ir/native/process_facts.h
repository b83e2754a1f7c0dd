// What a handler can ask about its process, as sonde finds it under /proc.
#pragma once

#include <sys/types.h>

#include <optional>

#include "ir/core/code.h"

namespace sonde::ir {

// Returns nothing if the process has gone. Its strings are empty if sonde may not read its memory.
std::optional<ProcessFacts> read_process_facts(pid_t pid);

}  // namespace sonde::ir
