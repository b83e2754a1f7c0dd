// Why the kernel refused something, in terms of what the user can change.
#pragma once

#include <string>

namespace sonde {

// Whether sonde has the capability in the initial user namespace, where the kernel checks tracing rights.
bool has_capability(unsigned capability);
// Whether sonde has the capability in its own user namespace.
bool has_own_capability(unsigned capability);

// Whether sonde has the rights to attach handlers in the kernel.
bool may_use_bpf();

// Each value is the highest kernel.perf_event_paranoid that allows such access without a capability.
enum class PerfAccess { own_user_code = 2, kernel_code = 1, whole_system = 0, everything = -1 };

// The next two explain an EPERM or EACCES, in words that follow "cannot do X: ".
std::string why_perf_is_denied(PerfAccess wanted);
// `cure` is for an ordinary user; for root the cause lies elsewhere.
std::string why_denied(std::string_view cure);

// A whole clause with its cure, for when /proc/kallsyms shows only zeros.
std::string why_addresses_are_hidden();

}  // namespace sonde
