// The values of a function's, a tracepoint's or a marker's record, as its schema says to show them.
#pragma once

#include "model/events/event.h"
#include "model/events/record_schema.h"
#include "model/events/snapshot.h"

namespace sonde {

struct FieldSource {
  std::span<const int64_t> words;  // The record's own values.
  Snapshot chunks;
  bool in_kernel = false;
};

// Adds "a=1, b=2". Yields how many strings could not be read.
size_t print_fields(std::span<const Field> fields, const FieldSource& source, Values& values);
size_t print_result(const Field& field, const FieldSource& source, Event& event);

}  // namespace sonde
