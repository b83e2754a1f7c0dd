#include "kernel/events/record_layout.h"

#include "base/lines.h"
#include "base/text.h"

namespace sonde {
namespace {

constexpr size_t kNone = std::string_view::npos;

// The number after a label, as in "size:4;".
std::optional<uint32_t> number_after(std::string_view label, std::string_view line) {
  const size_t start = line.find(label);
  if (start == kNone) return std::nullopt;
  line.remove_prefix(start + label.size());
  const std::optional<uint64_t> number = parse_number(trimmed(line.substr(0, line.find(';'))), 0);
  return number && *number <= INT32_MAX ? std::optional{static_cast<uint32_t>(*number)} : std::nullopt;
}

std::string_view take_last_word(std::string_view& text) {
  size_t start = text.size();
  while (start > 0 && is_identifier_character(text[start - 1])) --start;
  const std::string_view word = text.substr(start);
  text = trimmed(text.substr(0, start));
  return word;
}

uint32_t element_size_of(const RecordField& field, uint32_t long_size) {
  const std::string_view type = field.type;
  const size_t open = type.find('[');
  if (open == kNone) return field.is_dynamic ? 1 : field.size;
  const std::optional<uint64_t> count = parse_number(type.substr(open + 1, type.size() - open - 2), 0);
  if (count.value_or(0) != 0) return static_cast<uint32_t>(field.size / *count);
  if (!field.is_dynamic) return !field.is_text && field.is_long ? long_size : 1;
  std::string_view element = type.substr(0, open);
  const std::string_view word = take_last_word(element);
  const bool has_bits = word.starts_with('u') || word.starts_with('s');
  return has_bits ? static_cast<uint32_t>(parse_number(word.substr(1)).value_or(0) / 8) : 1;
}

// "field:char comm[16];  offset:8;  size:16;  signed:0;", or with "__data_loc char[] name".
std::optional<RecordField> parse_field(std::string_view line, uint32_t long_size) {
  const size_t colon = line.find(':');
  const size_t end = line.find(';', colon);
  if (!line.starts_with("field") || end == kNone) return std::nullopt;
  std::string_view type = trimmed(line.substr(colon + 1, end - colon - 1));
  const size_t open = type.ends_with(']') ? std::min(type.find('['), type.size()) : type.size();
  const std::string_view brackets = type.substr(open);
  type = trimmed(type.substr(0, open));
  const std::string_view name = take_last_word(type);
  const std::optional<uint32_t> offset = number_after("offset:", line.substr(end));
  const std::optional<uint32_t> size = number_after("size:", line.substr(end));
  if (name.empty() || !offset || !size) return std::nullopt;

  RecordField field{std::string{name}, *offset, *size};
  field.type = printable(type).append(printable(brackets));
  const auto has = [&](std::string_view part) { return field.type.find(part) != kNone; };
  field.is_signed = number_after("signed:", line.substr(end)).value_or(0) != 0;
  // An array at a record's end was once declared as one element of no size.
  field.is_array = has("[") || *size == 0;
  field.is_text = has("[") ? has("char") || has("u8") || has("s8") : *size == 0 && type == "char";
  field.is_relative = type.starts_with("__rel_loc");
  field.is_dynamic = field.is_relative || type.starts_with("__data_loc");
  field.is_long = has("long");
  field.is_pointer = type.find('*') != kNone;
  field.element_size = std::clamp(element_size_of(field, long_size), 1U, 8U);
  return field;
}

}  // namespace

std::optional<RecordLayout> parse_layout(std::string_view text, uint32_t long_size) {
  constexpr std::string_view kLabel = "name:";
  const std::string_view first = take_line(text);
  if (!first.starts_with(kLabel) || !take_line(text).starts_with("ID:") || take_line(text) != "format:")
    return std::nullopt;
  RecordLayout layout{printable(trimmed(first.substr(kLabel.size())))};
  // An empty line ends the fields that every event has.
  for (bool is_common = true; !text.empty();) {
    const std::string_view line = trimmed(take_line(text));
    is_common &= !line.empty();
    if (line.empty()) continue;
    std::optional<RecordField> field = parse_field(line, long_size);
    if (!field || layout.fields.size() == RecordLayout::kMostFields) return std::nullopt;
    if (!is_common) layout.fields.push_back(*std::move(field));
  }
  return layout;
}

}  // namespace sonde
