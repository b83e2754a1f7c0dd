// Each command takes the words after its name and returns sonde's exit status.
#pragma once

#include "cli/options.h"

namespace sonde {

constexpr int kFailure = 1;
constexpr int kUsageError = 2;

int profile_command(Arguments arguments);
int report_command(Arguments arguments);

// Prints "sonde: MESSAGE" on standard error.
void tell_user(std::string_view message);

// Reports the error and returns the status.
inline int fail(const Error& failure, int status = kFailure) {
  tell_user(failure.message);
  return status;
}

}  // namespace sonde
