// The layout of a tracepoint's records.
#pragma once

#include "kernel/tracefs.h"

namespace sonde {

struct EventField {
  std::string name;
  std::string type;  // As the kernel writes it, such as "char[16]" or "__data_loc char[]".
  uint32_t offset = 0;
  uint32_t size = 0;
  bool is_signed = false;

  // Whether the field is an integer or a pointer.
  bool is_number() const {
    return (size == 1 || size == 2 || size == 4 || size == 8) && type.find('[') == std::string::npos &&
           type.find("_loc ") == std::string::npos;
  }
  // The field as C would declare it: "char comm[16]".
  std::string declaration() const;
};

// Parses the text of a `format` file. The common fields, which every event has, are left out.
Result<std::vector<EventField>> parse_event_fields(std::string_view format);

Result<std::vector<EventField>> fields_of(const Tracefs& tracefs, const Tracepoint& tracepoint);

}  // namespace sonde
