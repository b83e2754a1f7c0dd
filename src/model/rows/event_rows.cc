#include "model/rows/event_rows.h"

#include <cstdlib>

namespace sonde {
namespace {

using Form = Values::Typed::Form;
using Style = Field::Style;

Column column_for(const Field& field, const std::string& name) {
  switch (field.style) {
    case Style::integer:
    case Style::character: return {name, integer_column(field.bits, field.is_signed)};
    case Style::list: return {name, integer_column(field.bits, field.is_signed), Column::Form::list};
    case Style::word: return {name, ColumnType::int64};
    case Style::pointer: return {name, ColumnType::uint64};
    case Style::boolean: return {name, ColumnType::boolean};
    case Style::floating: return {name, ColumnType::real};
    case Style::enumeration: return {name, ColumnType::enumerator};
    default: return {name};
  }
}

// Parses a list from its text, such as "[1, -2, 0x30, ...]".
void add_integers(std::string_view text, Cells& cells) {
  const size_t list = cells.open_list();
  for (const std::string_view item : split(text.substr(1, text.size() - 2), ',')) {
    const std::string_view digits = trimmed(item);
    const bool is_negative = digits.starts_with('-');
    if (const std::optional<uint64_t> number = parse_number(digits.substr(is_negative ? 1 : 0), 0))
      cells.add_number(is_negative ? -*number : *number);
  }
  cells.close_list(list);
}

void add_value(const Column& column, const Values& values, const Values::Typed& value, Cells& cells) {
  const std::string_view text = values.text_of(value);
  if (value.form == Form::absent) return cells.add_null();
  if (column.form == Column::Form::list) return add_integers(text, cells);
  if (is_textual(column.type)) return cells.add_text(value.form == Form::bytes ? value.bytes : text);
  if (column.type == ColumnType::boolean) return cells.add_number(text == "true");
  if (column.type == ColumnType::real) return cells.add_real(std::strtod(std::string{text}.c_str(), nullptr));
  cells.add_number(value.number);
}

}  // namespace

const RowType& EventRows::type_of(const Event& event) {
  const RowType*& known = by_schema_[{event.schema, event.kind}];
  if (known != nullptr) return *known;
  const bool is_tracepoint = event.kind == Event::Kind::point && !event.probe.starts_with("usdt:");
  RowType type{std::string{event.probe},
               is_tracepoint ? RowType::Kind::tracepoint : RowType::Kind::other,
               {.time = true, .duration = event.is_call(), .pid = true, .task = true}};
  std::vector<Column>& columns = type.columns;
  if (event.kind == Event::Kind::signal) columns = {{"signal", ColumnType::enumerator}, {"info"}};
  if (event.kind == Event::Kind::thread_end)
    columns = {{"status", ColumnType::int32}, {"signal", ColumnType::enumerator}, {"superseded_by"}};
  for (const auto part : {&RecordSchema::arguments, &RecordSchema::after}) {
    for (const RecordSchema* schema : {event.schema, event.show_schema}) {
      if (schema == nullptr) continue;
      for (const Field& field : schema->*part) columns.push_back(column_for(field, field.name));
    }
  }
  type.fields = columns.size();
  if (event.is_call() && event.schema->result) {
    columns.push_back(column_for(*event.schema->result, "ret"));
    if (event.schema->in_kernel) columns.push_back({"error", ColumnType::enumerator});
  }
  columns.push_back({"cut", ColumnType::text, Column::Form::list});
  if (extras_.paths) columns.push_back({"paths", ColumnType::text, Column::Form::map});
  if (extras_.stacks) columns.push_back({"stack", ColumnType::text, Column::Form::list});
  known = &types_.emplace_back(std::move(type));
  return *known;
}

// A call has its values in the order of the columns, but may lack some.
void EventRows::add_fields(const Event& event, std::span<const Column> columns) {
  size_t next = 0;
  if (event.kind == Event::Kind::signal) {
    cells_.add_text(event.name);
    ++next;
  }
  for (const Values* values : {&event.arguments, &event.after}) {
    for (const Values::Typed& value : values->typed()) {
      for (; next < columns.size() && columns[next].name != value.name; ++next) cells_.add_null();
      if (next < columns.size()) add_value(columns[next++], *values, value, cells_);
    }
  }
  for (; next < columns.size(); ++next) cells_.add_null();
}

void EventRows::add_extras(const Event& event) {
  const auto add_some = [&](auto add_items) {
    const size_t list = cells_.size();
    cells_.add_null();
    for (const Values* values : {&event.arguments, &event.result, &event.after}) {
      for (const Values::Typed& value : values->typed())
        add_items(values == &event.result ? "ret" : value.name, value);
    }
    if (cells_.size() > list + 1) cells_.close_list(list);
  };
  add_some([&](std::string_view name, const Values::Typed& value) {
    if (value.is_cut) cells_.add_text(name);
  });
  if (extras_.paths) {
    add_some([&](std::string_view name, const Values::Typed& value) {
      if (value.path.empty()) return;
      cells_.add_text(name);
      cells_.add_text(value.path);
    });
  }
  if (!extras_.stacks) return;
  const size_t list = cells_.open_list();
  for (const EventFrame* frame : event.stack) {
    if (frame->function.empty())
      cells_.add_text(fmt::format("{:#x}", frame->address));
    else
      cells_.add_text(frame->function);
  }
  if (event.is_truncated) cells_.add_text("[truncated]");
  cells_.close_list(list);
}

void EventRows::end(const Event& event) {
  const RowType& type = type_of(event);
  const bool has_returned = event.is_call() && event.outcome == Event::Outcome::returned;
  cells_.clear();
  add_fields(event, std::span{type.columns}.first(type.fields));
  if (event.is_call() && event.schema->result) {
    if (has_returned && !event.result.typed().empty())
      add_value(type.columns[type.fields], event.result, event.result.typed().front(), cells_);
    else
      cells_.add_null();
    if (event.schema->in_kernel) cells_.add_text_or_null(event.error);
  }
  add_extras(event);
  sink_.add({.type = &type,
             .cells = &cells_,
             .time_ns = event.start_ns + offset_,
             .duration_ns = has_returned ? std::optional{event.end_ns - event.start_ns} : std::nullopt,
             .pid = event.pid,
             .tid = event.tid,
             .comm = event.comm,
             .label = event.kind == Event::Kind::point ? "" : event.name,
             .coroutine = event.coroutine});
}

void EventRows::lose(uint64_t events, int64_t time_ns) {
  cells_.clear();
  cells_.add_number(events);
  cells_.add_null();
  sink_.add({&gap_type(), &cells_, time_ns + offset_});
}

}  // namespace sonde
