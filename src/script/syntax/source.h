// A script's text, and places in it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.h"

namespace sonde::script {

// A line ends with either of these, or with both in this order.
constexpr std::string_view kLineEnds = "\r\n";

struct Source {
  std::string name;
  std::string text;
  // Whether it is part of sonde's library. An error there is reported at the script's call.
  bool is_builtin = false;
};

// A location must not outlive its source.
struct Location {
  const Source* source = nullptr;
  uint32_t offset = 0;

  // Returns "FILE:LINE:COLUMN".
  std::string text() const;
};

// The error has the place and the message, and then the source line with a caret.
Error describe_error_at(Location where, std::string_view message);

template <typename... Args>
Error error_at(Location where, fmt::format_string<Args...> text, Args&&... args) {
  return describe_error_at(where, fmt::format(text, std::forward<Args>(args)...));
}

}  // namespace sonde::script
