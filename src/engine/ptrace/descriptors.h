// What a stopped thread's descriptor leads to, as the chunks of model/events/snapshot.h.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string_view>
#include <vector>

namespace sonde::ptrace {

void append_chunk(std::vector<int64_t>& record, int64_t key, std::string_view bytes);

// Adds nothing if the descriptor is not open.
void add_descriptor(std::vector<int64_t>& record, pid_t pid, pid_t tid, int32_t number);

}  // namespace sonde::ptrace
