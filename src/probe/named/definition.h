// perf probe's language: [[GROUP:]EVENT=]FUNCTION[@FILE][+OFFSET|%return|:LINE] or FILE:LINE, then arguments.
#pragma once

#include <optional>

#include "probe/syntax.h"

namespace sonde::named {

struct Definition {
  std::string text;  // The probe point, as it was typed.
  std::string group;
  std::string event;
  // The function, as a bare name or with kernel: or user:, or the marker. Its name is empty for FILE:LINE.
  Probe probe;
  std::string file;
  std::optional<uint64_t> line;  // Relative to the function's first line if a function is named.
  std::optional<uint64_t> offset;
  std::vector<std::string> arguments;
};

// Several points may be joined by commas, and share the arguments. An error has a caret under the fault.
Result<std::vector<Definition>> parse_definitions(std::string_view text);

// Whether the name has the extension of a source file.
bool is_source_file(std::string_view name);

// Whether the kernel accepts this as the name of an event, group or field.
bool is_event_name(std::string_view name);

}  // namespace sonde::named
