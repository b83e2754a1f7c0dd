#pragma once

#include <absl/strings/escaping.h>
#include <sys/random.h>

#include <string>

#include "base/result.h"

namespace sonde {

// Two hex digits for each of `bytes` unpredictable bytes.
inline std::string random_hex(size_t bytes) {
  std::string raw(bytes, '\0');
  INVARIANT(::getrandom(raw.data(), raw.size(), 0) == static_cast<ssize_t>(bytes));
  return absl::BytesToHexString(raw);
}

}  // namespace sonde
