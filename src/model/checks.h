#pragma once

#include <string>
#include <string_view>

namespace sonde {

// The outcome of trying one facility of the machine, as `doctor` reports it.
struct Check {
  std::string_view key;  // The name in machine-readable output. It never changes.
  std::string_view title;
  std::string_view affects;  // The commands that need it; empty if none does.
  bool works = false;
  std::string detail;  // The cause and the cure, if it does not work.
};

}  // namespace sonde
