// The size and sign that a filter gives to a field of one of the running kernel's tracepoints.
#pragma once

#include <algorithm>
#include <span>

#include "kernel/events/event_format.h"
#include "syscall/field_types.h"

namespace sonde {

// `field` must be an element of `fields`, and must be a number.
inline IntegerLayout integer_layout_of(const Tracepoint& event, std::span<const EventField> fields,
                                       const EventField& field) {
  const auto position =
      std::count_if(fields.data(), &field, [](const EventField& one) { return !one.name.starts_with("__"); });
  return integer_layout_of(DeclaredField{
      event.name, field.name, static_cast<size_t>(position), field.type, {field.size * 8, field.is_signed}});
}

}  // namespace sonde
