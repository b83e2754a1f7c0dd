// In `ulimit -v N; sonde profile ./app`, the limit on memory is meant for the command, but sonde inherits it
// first. So sonde lifts such limits from itself, and puts them back in the command's process.
#pragma once

#include <cstddef>
#include <functional>

namespace sonde {

// Lifts the limits as far as the kernel allows, runs `work` on a stack of the usual size, and yields its
// result.
int run_beyond_limits(const std::function<int()>& work);

// Puts the limits back. A new child calls this before its exec.
void restore_inherited_limits();

// How many bytes sonde can spare for one buffer under the limits that it could not lift. It is a power of
// two.
size_t largest_buffer();

}  // namespace sonde
