#include "kernel/events/event_types.h"

#include "base/lines.h"
#include "kernel/events/record_layout.h"

namespace sonde {
namespace {

// A compiled print format takes some hundred times the memory of its text. So `room` limits how much such
// text is compiled in all, and an event beyond that limit gets no print format.
std::unique_ptr<EventType> parse(const std::string& system, std::string_view format,
                                 const print::Tables& tables, size_t& room) {
  constexpr std::string_view kLabel = "print fmt:";
  const size_t label = std::min(format.find(kLabel), format.size());
  std::optional<RecordLayout> layout = parse_layout(format.substr(0, label), tables.long_size);
  if (!layout) return nullptr;
  auto type =
      std::make_unique<EventType>(EventType{printable(system), layout->name, std::move(layout->fields)});
  const std::string_view printing = format.substr(std::min(label + kLabel.size(), format.size()));
  if (printing.size() > room) return type;
  room -= printing.size();
  if (std::optional<print::ParsedFormat> parsed = print::parse_format(printing, type->fields, tables))
    type->format.emplace(*std::move(parsed), tables);
  return type;
}

void write_plainly(TextBuffer& out, const RecordField& field, RawRecord record, const print::Tables& tables) {
  if (field.is_text) return tables.put_traced(out, record.elements(field).text());
  if (field.is_array) {
    out.put("ARRAY[");
    print::write_hex(out, record.elements(field).bytes, ", ");
    return out.put(']');
  }
  const uint64_t value = record.number(field);
  if (field.is_pointer || (field.is_long && !field.is_signed)) {
    out.put("0x");
    return out.put_digits(value, 16);
  }
  if (field.is_signed) return out.put_digits(sign_extended(value, field.size * 8));
  out.put_digits(value);
}

}  // namespace

const RecordField* EventType::field(std::string_view field_name) const {
  const auto found = std::ranges::find(fields, field_name, &RecordField::name);
  return found != fields.end() ? &*found : nullptr;
}

void EventType::write(TextBuffer& out, RawRecord record, const print::Tables& tables) const {
  const size_t start = out.size();
  if (format) {
    format->write(out, record, tables);
  } else {
    TextBuffer raw;
    write_fields(raw, record, tables);
    out.put(raw.text().substr(raw.size() != 0 ? 1 : 0));
  }
  if (out.size() > start && out.text().ends_with('\n')) out.cut(out.size() - 1);
}

void EventType::write_fields(TextBuffer& out, RawRecord record, const print::Tables& tables) const {
  for (const RecordField& one : fields) {
    out.put(' ');
    out.put(one.name);
    out.put('=');
    if (!format || !format->write_field(out, one, record, tables)) write_plainly(out, one, record, tables);
    if (out.text().ends_with('\n')) out.cut(out.size() - 1);
  }
}

EventFields EventType::values(RawRecord record) const {
  EventFields all;
  for (const RecordField& one : fields) {
    const RawRecord elements = record.elements(one);
    const auto number = [&](uint64_t offset, uint32_t size) {
      return sign_extended(elements.number(offset, size), one.is_signed ? size * 8 : 64);
    };
    FieldValue& value = all.emplace_back(one.name, number(0, one.size)).second;
    const auto fill = [&](auto& numbers) {
      for (uint64_t at = 0; elements.holds(at, one.element_size); at += one.element_size)
        numbers.push_back(number(at, one.element_size));
    };
    if (one.is_text) {
      value = std::string{elements.text()};
    } else if (one.is_array && one.is_signed) {
      fill(value.emplace<std::vector<int64_t>>());
    } else if (one.is_array) {
      fill(value.emplace<std::vector<uint64_t>>());
    } else if (!one.is_signed) {
      value = record.number(one);
    }
  }
  return all;
}

void EventTypes::add_format(std::string_view system, std::string_view format) {
  constexpr std::string_view kLabel = "\nID: ";
  constexpr size_t kLargestFormat = 256 << 10;
  constexpr size_t kLongestName = 255;
  const size_t label = format.find(kLabel);
  if (label > kLongestName || format.size() > kLargestFormat) return;
  const std::string_view rest = format.substr(label + kLabel.size());
  if (const std::optional<uint64_t> id = parse_number(rest.substr(0, rest.find('\n')));
      id && *id <= UINT16_MAX)
    entries_.try_emplace(*id, Entry{std::string{system.substr(0, kLongestName)}, std::string{format}});
}

void EventTypes::add_formats(std::string_view system, Cursor& in) {
  for (auto count = in.read<uint32_t>(); count > 0 && in.ok(); --count)
    add_format(system, as_text(in.bytes(in.read<uint64_t>())));
}

void EventTypes::add_systems(Cursor& in) {
  for (auto count = in.read<uint32_t>(); count > 0 && in.ok(); --count) add_formats(in.c_string(), in);
}

// A line looks like this: 0xffffffff82a5e1b3 : "text"
void EventTypes::add_strings(std::string_view lines) {
  constexpr size_t kLongestLine = 8 << 10;
  while (!lines.empty()) {
    const std::string_view line = take_line(lines).substr(0, kLongestLine);
    const size_t quote = line.find('"');
    const std::optional<uint64_t> address = parse_number(line.substr(0, line.find(' ')), 0);
    if (address && quote != std::string_view::npos && line.size() > quote + 1)
      tables_.strings[*address] = print::unescaped(line.substr(quote + 1, line.size() - quote - 2));
  }
}

const EventType* EventTypes::find(uint64_t id) {
  const auto found = entries_.find(id);
  if (found == entries_.end()) return nullptr;
  Entry& entry = found->second;
  if (!entry.format.empty())
    entry.type = parse(entry.system, std::exchange(entry.format, {}), tables_, printing_room_);
  return entry.type.get();
}

}  // namespace sonde
