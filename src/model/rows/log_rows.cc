#include "model/rows/log_rows.h"

namespace sonde {
namespace {

using Step = LoggedEvent::Step;
using View = TypedFields::View;

// A stack directly follows its event on its CPU, but other CPUs' events may come between the two.
constexpr size_t kHeld = 1024;
constexpr size_t kCpus = 8192;

RowType::Has members_of(const LoggedEvent& event, bool has_duration) {
  return {.time = true, .duration = has_duration, .cpu = true, .pid = event.pid.has_value(), .task = true};
}

void add_context_columns(RowType& type) {
  type.columns.insert(type.columns.end(),
                      {{"instance"}, {"trace_flags"}, {"stack", ColumnType::text, Column::Form::list}});
}

void add_context(const LoggedEvent& event, Cells& cells) {
  cells.add_text_or_null(event.instance);
  cells.add_text_or_null(event.flags);
  cells.add_null();
}

}  // namespace

LogRows::LogRows(RowSink& sink, TextColumns text)
    : sink_(sink), text_(std::move(text)), held_(kHeld), latest_(kCpus) {}

const RowType& LogRows::type_of(const LoggedEvent& event) {
  if (event.kind < by_kind_.size() && by_kind_[event.kind] != nullptr) return *by_kind_[event.kind];
  RowType& type = types_.emplace_back(
      RowType{event.full_name(), RowType::Kind::tracepoint, members_of(event, event.step == Step::exit)});
  const TypedFields* typed = event.body->typed();
  if (!event.function.empty() || event.step != Step::none) {
    type.columns = {{"function"}, {"module"}};
    type.columns.push_back(event.step == Step::none ? Column{"parent"} : Column{"depth", ColumnType::int32});
    type.columns.push_back(event.step == Step::exit ? Column{"result"}
                                                    : Column{"args", ColumnType::text, Column::Form::map});
  } else if (!event.is_stack) {
    type.columns = typed != nullptr ? typed->columns(View::event) : text_.columns(event);
    type.fields = type.columns.size();
  }
  add_context_columns(type);
  by_kind_.resize(std::max<size_t>(by_kind_.size(), event.kind + 1));
  by_kind_[event.kind] = &type;
  return type;
}

const RowType& LogRows::call_type_of(const LoggedEvent& event) {
  const std::string key = fmt::format("{} {} {}", event.function, event.module, event.step == Step::none);
  const RowType*& known = by_function_name_[key];
  if (known != nullptr) return *known;
  const bool has_end = event.step != Step::none;
  RowType& type = types_.emplace_back(RowType{fmt::format("kernel:{}", event.function),
                                              {},
                                              members_of(event, has_end),
                                              event.body->typed()->columns(View::arguments)});
  type.fields = type.columns.size();
  if (!has_end) type.columns.push_back({"parent"});
  add_context_columns(type);
  if (has_end) type.columns.back() = event.body->typed()->columns(View::result).front();
  known = &type;
  return type;
}

void LogRows::begin(Held& held, const RowType& type, const LoggedEvent& event) {
  held.row = {.type = &type, .cpu = event.cpu, .pid = event.pid, .tid = event.tid};
  held.row.time_ns = event.signed_time();
  if (held.comm != event.comm) held.comm = event.comm;
  held.cells.clear();
}

void LogRows::release(Held& held) {
  if (held.row.type == nullptr) return;
  held.row.cells = &held.cells;
  held.row.comm = held.comm;
  sink_.add(held.row);
  held.row.type = nullptr;
}

LogRows::Held& LogRows::hold() {
  Held& held = held_[rows_++ % kHeld];
  release(held);
  return held;
}

void LogRows::add_function(const LoggedEvent& event, Cells& cells) {
  cells.add_text_or_null(event.function);
  cells.add_text_or_null(event.module);
  if (event.step == Step::none)
    cells.add_text_or_null(event.parent);
  else
    cells.add_number(event.depth);
  scratch_.cut();
  event.body->write_values(scratch_);
  if (event.step == Step::exit || scratch_.size() == 0) return cells.add_text_or_null(scratch_.text());
  const size_t list = cells.open_list();
  size_t position = 0;
  for (const std::string_view piece : split(scratch_.text(), ',')) {
    const std::string_view argument = trimmed(piece);
    const size_t equals = argument.find('=');
    if (argument == "...") break;
    ++position;
    if (equals != std::string_view::npos)
      cells.add_text(argument.substr(0, equals));
    else
      cells.add_text(fmt::format("arg{}", position));
    cells.add_text(argument.substr(equals + 1));
  }
  cells.close_list(list);
}

// Appends a stack event's frames to the row's list, so that a user stack continues the kernel stack.
void LogRows::add_frames(const LoggedEvent& event, Held& held) {
  scratch_.cut();
  event.body->write(scratch_);
  for (std::string_view line : split(scratch_.text(), '\n')) {
    const size_t arrow = line.find("=> ");
    if (arrow == std::string_view::npos) continue;
    line = trimmed(line.substr(arrow + 3));
    held.cells.add_text(line.substr(0, line.find(" (")));
  }
  held.cells.close_list(held.stack);
}

void LogRows::end_call(Held& call, const LoggedEvent* exit) {
  if (exit != nullptr) {
    call.row.duration_ns = static_cast<int64_t>(exit->duration_ns);
    exit->body->typed()->fill(View::result, call.cells);
  } else {
    call.cells.add_null();
  }
  release(call);
}

// A filter may have passed only one of a call's entry and exit.
void LogRows::add_call(const LoggedEvent& event) {
  std::vector<Call>& calls = calls_[event.thread()];
  const RowType& type = call_type_of(event);
  const bool is_exit = event.step == Step::exit;
  const auto has_its_entry = [&] {
    return is_exit && !calls.empty() && calls.back().depth == event.depth &&
           calls.back().held.row.type == &type;
  };
  for (; !calls.empty() && calls.back().depth >= event.depth && !has_its_entry(); calls.pop_back())
    end_call(calls.back().held, nullptr);
  if (!has_its_entry()) {
    Held& call = calls.emplace_back(Call{{}, event.depth}).held;
    begin(call, type, event);
    if (is_exit && call.row.time_ns)
      *call.row.time_ns -=
          static_cast<int64_t>(std::min(event.duration_ns, event.time.value_or(0) & INT64_MAX));
    for (size_t i = 0; is_exit && i < type.fields; ++i) call.cells.add_null();
    if (!is_exit) event.body->typed()->fill(View::arguments, call.cells);
    call.cells.add_text_or_null(event.instance);
    call.cells.add_text_or_null(event.flags);
  }
  if (!is_exit) return;
  end_call(calls.back().held, &event);
  calls.pop_back();
}

void LogRows::add(const LoggedEvent& event, bool by_function) {
  const TypedFields* typed = event.body->typed();
  const bool is_function = !event.function.empty() || event.step != Step::none;
  const bool is_call = is_function && by_function && typed != nullptr;
  uint64_t& latest = latest_[static_cast<size_t>(event.cpu) % kCpus];
  if (event.step != Step::none && (is_call || sink_.is_timeline())) {
    latest = 0;
    if (sink_.is_timeline()) return nester_.take(event);
    return add_call(event);
  }
  if (event.is_stack && latest != 0 && rows_ - latest < kHeld) {
    Held& owner = held_[(latest - 1) % kHeld];
    if (owner.row.tid == event.tid) return add_frames(event, owner);
  }
  const RowType& type = is_call ? call_type_of(event) : type_of(event);
  Held& held = hold();
  latest = rows_;
  begin(held, type, event);
  if (is_call) {
    typed->fill(View::arguments, held.cells);
    held.cells.add_text_or_null(event.parent);
  } else if (type.fields != 0 && typed != nullptr) {
    typed->fill(View::event, held.cells);
  } else if (type.fields != 0) {
    text_.fill(event, std::span{type.columns}.first(type.fields), held.cells);
  } else if (type.columns.front().name == "function") {
    add_function(event, held.cells);
    if (event.step == Step::exit) held.row.duration_ns = static_cast<int64_t>(event.duration_ns);
  }
  add_context(event, held.cells);
  held.stack = held.cells.size() - 1;
  if (event.is_stack) add_frames(event, held);
}

void LogRows::add_gap(const LoggedEvent& event) {
  Held& held = hold();
  begin(held, gap_type(), event);
  held.cells.add_number_or_null(event.dropped > 0 ? std::optional{event.dropped} : std::nullopt);
  held.cells.add_number(event.cpu);
  latest_[static_cast<size_t>(event.cpu) % kCpus] = 0;
}

void LogRows::finish() {
  for (size_t i = 0; i < kHeld; ++i) hold();
  nester_.finish();
  for (auto& [thread, calls] : calls_) {
    for (Call& call : calls) end_call(call.held, nullptr);
  }
}

}  // namespace sonde
