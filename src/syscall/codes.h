// The names of error codes and signals.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace sonde {

// The name of an error code, such as "ENOENT", the kernel's internal codes included. Empty if it has none.
std::string_view error_name(int64_t code);
std::optional<int64_t> error_code(std::string_view name);
std::string_view error_text(int64_t code);
// Whether the code is one of the kernel's ERESTART codes, which the program never sees.
bool is_restart(int64_t code);

constexpr int kMostSignals = 64;
// The name of a signal, such as "SIGINT" or "SIGRT_2". Empty if no signal has the number.
std::string_view signal_name(int64_t number);

}  // namespace sonde
