// A filter that stops the target only at the calls that are traced, and at those that may install a filter.
#pragma once

#include <linux/filter.h>
#include <sys/types.h>
#include <sys/user.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace sonde::ptrace {

bool is_native_call(uint32_t architecture);

std::vector<sock_filter> stopping_filter(std::vector<uint32_t> numbers);

// Call this in the process that is about to run the command. Yields zero or an errno.
int install_filter(std::span<sock_filter> filter);

enum class Confinement { none, strict, filter };
// What a system call asks for.
Confinement confinement_of(uint64_t number, std::span<const uint64_t, 6> arguments);

// The kernel refuses strict mode to a thread that has a filter, as the command has sonde's. So the call that
// the thread is stopped at is changed to install a filter that allows the same four calls. This yields the
// thread's own registers, which restore_arguments() takes at the call's end.
std::optional<user_regs_struct> replace_strict_mode(pid_t tid);
void restore_arguments(pid_t tid, user_regs_struct own);

}  // namespace sonde::ptrace
