#include "kernel/events/event_format.h"

#include <algorithm>
#include <memory>

extern "C" {
#include <traceevent/event-parse.h>
}

namespace sonde {

std::string EventField::declaration() const {
  constexpr std::string_view kElsewhere = "__data_loc ";
  std::string_view base = type;
  if (base.starts_with(kElsewhere)) base.remove_prefix(kElsewhere.size());
  const size_t bracket = std::min(base.find('['), base.size());
  const std::string_view element = base.substr(0, bracket);
  return fmt::format("{}{}{}{}", element, element.ends_with('*') ? "" : " ", name, base.substr(bracket));
}

Result<std::vector<EventField>> parse_event_fields(std::string_view format) {
  // The print format is not needed, and may use helpers that are newer than the library.
  const std::string layout = fmt::format("{}print fmt: \"\"\n", format.substr(0, format.find("print fmt:")));
  tep_set_loglevel(TEP_LOG_NONE);
  const std::unique_ptr<tep_handle, void (*)(tep_handle*)> parser{tep_alloc(), tep_free};
  tep_event* event = nullptr;
  tep_parse_format(parser.get(), &event, layout.data(), layout.size(), "event");
  if (event == nullptr) return error("its format cannot be understood");
  std::vector<EventField> fields;
  for (const tep_format_field* field = event->format.fields; field != nullptr; field = field->next) {
    fields.push_back({field->name, field->type, static_cast<uint32_t>(field->offset),
                      static_cast<uint32_t>(field->size), (field->flags & TEP_FIELD_IS_SIGNED) != 0});
  }
  return fields;
}

Result<std::vector<EventField>> fields_of(const Tracefs& tracefs, const Tracepoint& tracepoint) {
  Result<std::vector<EventField>> fields =
      parse_event_fields(TRY(tracefs.read(event_file(tracepoint, "format"))));
  if (!fields) return error("{}: {}", tracepoint.text(), fields.error().message);
  return fields;
}

}  // namespace sonde
