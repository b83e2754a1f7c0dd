// The functions that only sonde can run, because they are written in C++. run/natives.cc defines them.
#pragma once

#include "script/compile/tree.h"

namespace sonde::script {

class Services;

struct Native {
  std::string_view name;
  // A letter for the result's type and for each parameter's: n is a number, and s a string.
  std::string_view types;
  Result<Value> (*run)(Services&, std::span<const Value>);
  bool has_effect = false;
  uint32_t captures = 0;
};

std::span<const Native> natives();

// Fails if the text is not a valid regular expression.
Result<void> check_pattern(const std::string& pattern);

}  // namespace sonde::script
