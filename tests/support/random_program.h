#pragma once

#include <span>

#include "ir/program.h"

namespace sonde::ir {

constexpr size_t kRandomInputs = 6;

// Small, so that they fill up and their keys collide.
std::vector<Table> random_program_tables();

// A handler that uses every operation, and ends by sending all of its variables as events. It reads from
// `memory`, and from addresses that cannot be read.
Program random_program(uint64_t seed, std::span<const Table> tables, std::span<const char> memory);

}  // namespace sonde::ir
