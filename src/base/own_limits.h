// Limits on memory that were set for the command, and that sonde has inherited by standing before it.
#pragma once

#include <cstddef>
#include <functional>

namespace sonde {

// Lifts them from sonde as far as it may, and runs `work` on a stack of the usual size. Yields its result.
int run_beyond_limits(const std::function<int()>& work);

// In a new child: puts them back.
void restore_inherited_limits();

// A power of two: how much sonde can spare for one buffer under the limits that it could not lift.
size_t largest_buffer();

}  // namespace sonde
