// The names of error codes and signals.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace sonde {

// "ENOENT", the kernel's own codes included. Empty if it has none.
std::string_view error_name(int64_t code);
std::optional<int64_t> error_code(std::string_view name);
std::string_view error_text(int64_t code);
// Whether the program will not see it, because the call is to be made again.
bool is_restart(int64_t code);

constexpr int kMostSignals = 64;
// "SIGINT", "SIGRT_2". Empty if it is no signal.
std::string_view signal_name(int64_t number);

}  // namespace sonde
