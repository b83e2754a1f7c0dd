// Why the kernel refused something, in terms of what the user can change.
#pragma once

#include <string>

namespace sonde {

// In the machine's own user namespace, where the kernel looks for tracing rights.
bool has_capability(unsigned capability);
// In sonde's user namespace, whichever that is.
bool has_own_capability(unsigned capability);

// What a use of perf events needs kernel.perf_event_paranoid to be at most, without the capability.
enum class PerfAccess { own_user_code = 2, kernel_code = 1, whole_system = 0, everything = -1 };

// Each of these follows "cannot do X: ", for an EPERM or EACCES.
std::string why_perf_is_denied(PerfAccess wanted);
// `cure` is for an ordinary user; for root the cause lies elsewhere.
std::string why_denied(std::string_view cure);

// A whole clause with its cure, for when /proc/kallsyms shows only zeros.
std::string why_addresses_are_hidden();

}  // namespace sonde
