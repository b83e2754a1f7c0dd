// Parses the fields of a `format` file from a recording. libtraceevent crashes and leaks on damaged ones.
#pragma once

#include <optional>
#include <vector>

#include "kernel/events/raw_record.h"

namespace sonde {

struct RecordLayout {
  static constexpr size_t kMostFields = 512;

  std::string name;
  std::vector<RecordField> fields;  // Without those that every event has.
};

// `text` is the part before the print format. Returns nothing if it is damaged, or has too many fields.
std::optional<RecordLayout> parse_layout(std::string_view text, uint32_t long_size);

}  // namespace sonde
