// Records for what was there before the events were opened, as the kernel would have written them.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

namespace sonde::perf {

// These add to `records`, with Sampler's stamp and, unless one is given, no time.
void describe_kernel(std::string& records);
void describe_process(pid_t pid, std::string& records, uint64_t time_ns = 0);

}  // namespace sonde::perf
