#include "model/graph/call_nester.h"

#include "model/graph/graph_selector.h"

namespace sonde {

void CallNester::leave(Thread& thread, CallStep step) {
  const Open& call = thread.calls[--thread.size];
  step.comm = thread.comm;
  step.function = call.function;
  step.object = call.object;
  sink_.leave(step);
}

void CallNester::take(const LoggedEvent& event) {
  if (event.step == LoggedEvent::Step::none) return;
  latest_ns_ = event.signed_time().value_or(0);
  CallStep step{.thread = event.thread(), .time_ns = latest_ns_};
  Thread& thread = threads_[step.thread];
  const bool is_entry = event.step == LoggedEvent::Step::entry;
  // The kernel lowers the depth before it writes an exit. An interrupt that arrives in between therefore has
  // the same depth as the call that is returning, and must not be taken as a sign that the exit was lost.
  const auto interrupts = [&] { return event.is_in_interrupt() || borders_interrupt(event.function); };
  const auto is_over = [&](const Open& call) {
    return call.depth > event.depth ||
           (call.depth == event.depth && (is_entry ? !interrupts() : call.function != event.function));
  };
  while (thread.size > 0 && is_over(thread.calls[thread.size - 1])) leave(thread, step);
  values_.cut();
  if (with_values_) event.body->write_values(values_);
  step.values = values_.text();
  if (!is_entry) {
    step.duration_ns = static_cast<int64_t>(std::min<uint64_t>(event.duration_ns, uint64_t{1} << 52));
    if (thread.size > 0 && thread.calls[thread.size - 1].depth == event.depth) leave(thread, step);
    return;
  }
  if (thread.size == 0) thread.comm = printable(event.comm);
  if (thread.size == thread.calls.size()) thread.calls.emplace_back();
  Open& call = thread.calls[thread.size++];
  call.depth = event.depth;
  step.comm = thread.comm;
  step.function = call.function = event.function;
  if (event.module.empty())
    call.object = "[kernel]";
  else
    call.object = "[" + printable(event.module) + "]";
  step.object = call.object;
  step.is_in_interrupt = event.is_in_interrupt();
  step.is_root = is_root_ && is_root_(event);
  sink_.enter(step);
}

void CallNester::end_thread(int64_t id, int64_t time_ns) {
  const auto found = threads_.find(id);
  while (found != threads_.end() && found->second.size > 0)
    leave(found->second, {.thread = id, .time_ns = time_ns});
}

void CallNester::finish() {
  std::vector<int64_t> ids;
  for (const auto& [id, thread] : threads_) ids.push_back(id);
  std::ranges::sort(ids);
  for (const int64_t id : ids) end_thread(id, latest_ns_);
}

}  // namespace sonde
