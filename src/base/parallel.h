#pragma once

#include <cstddef>
#include <functional>

namespace sonde {

// Calls body(0) to body(count - 1) on as many threads as this process has CPUs, and waits for them.
void parallel_for(size_t count, const std::function<void(size_t)>& body);

}  // namespace sonde
