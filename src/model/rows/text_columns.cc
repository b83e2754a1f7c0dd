#include "model/rows/text_columns.h"

namespace sonde {

void TextColumns::survey(const LoggedEvent& event) {
  // What a program prints can look like any number of fields.
  constexpr size_t kMostFields = 64;
  auto place = by_event_.find(event.name);
  if (place == by_event_.end()) place = by_event_.try_emplace(std::string{event.name}).first;
  if (!event.function.empty() || event.is_stack) return;
  std::vector<Seen>& fields = place->second;
  for (const auto& [name, value] : event.body->fields()) {
    auto seen = std::ranges::find(fields, name, &Seen::name);
    if (seen == fields.end() && fields.size() == kMostFields) continue;
    if (seen == fields.end()) seen = fields.insert(seen, Seen{std::string{name}});
    const auto* as_signed = std::get_if<int64_t>(&value);
    const auto* as_unsigned = std::get_if<uint64_t>(&value);
    seen->has_text |= as_signed == nullptr && as_unsigned == nullptr;
    seen->has_negative |= as_signed != nullptr && *as_signed < 0;
    seen->has_huge |= as_unsigned != nullptr && *as_unsigned > INT64_MAX;
  }
}

std::vector<Column> TextColumns::columns(const LoggedEvent& event) const {
  std::vector<Column> all;
  if (const auto place = by_event_.find(event.name); place != by_event_.end()) {
    for (const Seen& seen : place->second) {
      const bool is_text = seen.has_text || (seen.has_negative && seen.has_huge);
      all.push_back({seen.name, is_text ? ColumnType::text : integer_column(64, !seen.has_huge)});
    }
  }
  all.push_back({"text"});
  return all;
}

void TextColumns::fill(const LoggedEvent& event, std::span<const Column> columns, Cells& cells) {
  const EventFields fields = columns.size() > 1 ? event.body->fields() : EventFields{};
  for (const Column& column : columns.first(columns.size() - 1)) {
    const auto field = std::ranges::find(fields, column.name, &EventFields::value_type::first);
    const auto add = [&]<typename Value>(const Value& value) {
      if constexpr (std::is_integral_v<Value>) {
        if (is_textual(column.type)) return cells.add_text(std::to_string(value));
        return cells.add_number(value);
      } else if constexpr (std::is_same_v<Value, std::string>) {
        if (is_textual(column.type)) return cells.add_text(value);
      }
      cells.add_null();
    };
    if (field != fields.end())
      std::visit(add, field->second);
    else
      cells.add_null();
  }
  text_.cut();
  event.body->write(text_);
  cells.add_text(text_.text());
}

}  // namespace sonde
