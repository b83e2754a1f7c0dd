#include "kernel/events/event_columns.h"

namespace sonde {
namespace {

using Naming = print::Format::Naming;

uint64_t widened(uint64_t value, uint32_t size, bool is_signed) {
  return is_signed ? static_cast<uint64_t>(sign_extended(value, size * 8)) : value;
}

}  // namespace

EventColumns::EventColumns(const EventType& type, const print::Tables& tables, const EnumFinder& find,
                           bool gives_names)
    : type_(type), tables_(tables) {
  using Method = Source::Method;
  for (const RecordField& field : type.fields) {
    const auto is_word = [](uint32_t size) { return size <= 8 && std::has_single_bit(size); };
    if (field.is_text) {
      add({field.name}, {&field, Method::text});
    } else if (field.is_array || field.is_dynamic || !is_word(field.size)) {
      // A structure becomes a list of its bytes.
      const bool has_words = field.is_array && is_word(field.element_size);
      add({field.name, integer_column(has_words ? field.element_size * 8 : 8, has_words && field.is_signed),
           Column::Form::list},
          {&field, Method::list, has_words ? field.element_size : 1});
    } else {
      const bool is_boolean = field.type == "bool" && gives_names;
      add({field.name,
           is_boolean ? ColumnType::boolean : integer_column(field.size * uint64_t{8}, field.is_signed)},
          {&field});
      if (gives_names && !is_boolean) add_names(field, find);
    }
  }
}

void EventColumns::add(Column column, Source source) {
  columns_.push_back(std::move(column));
  sources_.push_back(std::move(source));
}

// Gives names to the values of the field that was added last, either in its own column or in an extra one.
void EventColumns::add_names(const RecordField& field, const EnumFinder& find) {
  const Naming naming = type_.format ? type_.format->naming_of(field) : Naming{};
  Source& source = sources_.back();
  if (naming.kind != Naming::Kind::flags) {
    const auto bits = field.size * 8;
    for (const Enumerator& one : find ? find(field.type) : std::vector<Enumerator>{})
      source.names.try_emplace(low_bits(static_cast<uint64_t>(one.value), bits), one.name);
    if (source.names.empty() && naming.table != nullptr) {
      for (const auto& [value, name] : naming.table->names)
        source.names.try_emplace(low_bits(static_cast<uint64_t>(value), bits), name);
    }
  }
  if (!source.names.empty()) {
    source.method = Source::Method::enumerator;
    columns_.back().type = ColumnType::enumerator;
  } else if (field.name.starts_with("__probe_") && field.size == tables_.long_size) {
    // A dynamic probe's format prints the probed address as a bare number, so the symbol is looked up here.
    source.method = Source::Method::symbol;
    columns_.back().type = ColumnType::text;
  } else if (naming.kind == Naming::Kind::address) {
    source = {&field, Source::Method::printed, naming.step};
    columns_.back().type = ColumnType::text;
  } else if (naming.kind != Naming::Kind::none) {
    add({field.name + "_names", ColumnType::enumerator}, {&field, Source::Method::printed, naming.step});
  }
}

std::string_view EventColumns::name_of(Source& source, RawRecord record) {
  constexpr size_t kMostKept = 1 << 12;
  const RecordField& field = *source.field;
  const uint64_t value = record.number(field);
  if (const auto known = source.names.find(value); known != source.names.end()) return known->second;
  text_.cut();
  if (source.method == Source::Method::enumerator) {
    if (field.is_signed)
      text_.put_digits(sign_extended(value, field.size * 8));
    else
      text_.put_digits(value);
    return text_.text();
  }
  if (source.method == Source::Method::symbol) {
    const print::Symbol symbol = tables_.symbol_at(value);
    text_.put(symbol.name);
    if (!symbol.name.empty() && symbol.offset != 0) text_.put('+');
    if (symbol.name.empty() || symbol.offset != 0) text_.put_0x(symbol.name.empty() ? value : symbol.offset);
  } else if (type_.format) {
    type_.format->write_names(text_, field, source.step, record, tables_);
  }
  if (source.names.size() == kMostKept) source.names.clear();
  return source.names[value] = trimmed(text_.text());
}

void EventColumns::fill(RawRecord record, Cells& cells) {
  for (Source& source : sources_) {
    const RecordField& field = *source.field;
    if (source.method == Source::Method::text) {
      cells.add_text(record.elements(field).text());
    } else if (source.method == Source::Method::list) {
      const RawRecord elements = record.elements(field);
      const auto size = static_cast<uint32_t>(source.step);
      const size_t list = cells.open_list();
      for (uint64_t at = 0; elements.holds(at, size); at += size)
        cells.add_number(widened(elements.number(at, size), size, field.is_signed));
      cells.close_list(list);
    } else if (!record.holds(field.offset, field.size)) {
      cells.add_null();
    } else if (source.method == Source::Method::number) {
      cells.add_number(widened(record.number(field), field.size, field.is_signed));
    } else {
      cells.add_text(name_of(source, record));
    }
  }
}

}  // namespace sonde
