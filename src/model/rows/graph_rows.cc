#include "model/rows/graph_rows.h"

namespace sonde {
namespace {

constexpr RowType::Has kOfCall{.time = true, .duration = true, .task = true};

const RowType& call_type() {
  static const RowType type{
      "graph",
      {},
      kOfCall,
      {{"function"}, {"object"}, {"depth", ColumnType::int32}, {"arguments"}, {"result"}}};
  return type;
}

const RowType& part_type() {
  static const RowType type{"graph", {}, kOfCall, {{"object"}, {"arguments"}, {"result"}}};
  return type;
}

}  // namespace

void GraphRows::add(const CallStep& call, Row row) {
  row.cells = &cells_;
  row.cpu = call.thread < 0 ? static_cast<int32_t>(-1 - call.thread) : 0;
  row.tid = call.tid();
  row.coroutine = call.coroutine;
  if (row.coroutine.id != 0 && sink_.is_timeline()) row.pid = call.coroutine.pid;
  row.comm = call.comm;
  row.label = call.function;
  sink_.add(row);
  cells_.clear();
}

// Times may be coarser than durations, or missing. A timeline needs order, so no step may precede the last.
void GraphRows::enter(const CallStep& call) {
  Thread& thread = threads_[call.stack()];
  if (!sink_.is_timeline()) {
    thread.calls.emplace_back(call.time_ns, call.values);
    return;
  }
  thread.latest_ns = std::max(thread.latest_ns, call.time_ns);
  thread.calls.emplace_back(thread.latest_ns, "");
  cells_.add_text(call.object);
  cells_.add_text_or_null(call.values);
  cells_.add_null();
  add(call, {.type = &part_type(), .time_ns = thread.latest_ns, .part = Row::Part::start});
}

void GraphRows::leave(const CallStep& call) {
  Thread& thread = threads_[call.stack()];
  const auto [start_ns, arguments] = std::move(thread.calls.back());
  thread.calls.pop_back();
  if (sink_.is_timeline()) {
    const int64_t room = INT64_MAX - start_ns;
    thread.latest_ns = std::max(
        thread.latest_ns, call.duration_ns ? start_ns + std::min(*call.duration_ns, room) : call.time_ns);
    cells_.add_null();
    cells_.add_null();
    cells_.add_text_or_null(call.values);
    return add(call, {.type = &part_type(), .time_ns = thread.latest_ns, .part = Row::Part::end});
  }
  cells_.add_text(call.function);
  cells_.add_text(call.object);
  cells_.add_number(thread.calls.size());
  cells_.add_text_or_null(arguments);
  cells_.add_text_or_null(call.values);
  add(call, {.type = &call_type(), .time_ns = start_ns, .duration_ns = call.duration_ns});
}

}  // namespace sonde
