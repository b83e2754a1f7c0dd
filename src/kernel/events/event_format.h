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

  // Or a pointer.
  bool is_number() const {
    return (size == 1 || size == 2 || size == 4 || size == 8) && type.find('[') == std::string::npos &&
           type.find("_loc ") == std::string::npos;
  }
  // As C would: "char comm[16]".
  std::string declaration() const;
};

// From the text of a `format` file. The fields that every event has are left out.
Result<std::vector<EventField>> parse_event_fields(std::string_view format);

Result<std::vector<EventField>> fields_of(const Tracefs& tracefs, const Tracepoint& tracepoint);

}  // namespace sonde
