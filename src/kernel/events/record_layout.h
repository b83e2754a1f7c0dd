// The fields in a `format` file that came with a recording. libtraceevent crashes and leaks on damaged ones.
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

// `text` ends before the print format. Nothing if it is damaged, or has too many fields.
std::optional<RecordLayout> parse_layout(std::string_view text, uint32_t long_size);

}  // namespace sonde
