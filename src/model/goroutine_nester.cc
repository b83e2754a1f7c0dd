#include "model/goroutine_nester.h"

namespace sonde {

// The goroutine has gone on, so the calls that seemed to be its innermost were another's.
void GoroutineNester::end_adopted(Running& running, const CallStep& next) {
  while (!running.adopted.empty() && running.adopted.back().own_calls == running.own_calls) {
    CallStep end{running.thread, next.comm, running.adopted.back().function, running.adopted.back().object};
    end.time_ns = next.time_ns;
    end.goroutine = running.goroutine;
    sink_.leave(end);
    running.adopted.pop_back();
  }
}

void GoroutineNester::enter(const CallStep& call) {
  if (call.goroutine.address != 0) {
    Running& running = goroutines_[call.stack()];
    if (running.thread != call.thread) end_adopted(running, call);
    running.goroutine = call.goroutine;
    running.thread = call.thread;
    ++running.own_calls;
    threads_[call.thread].latest = call.stack();
    return sink_.enter(call);
  }
  const auto thread = threads_.find(call.thread);
  if (thread == threads_.end()) return sink_.enter(call);
  const auto found = goroutines_.find(thread->second.latest);
  // A root that a goroutine has no part in keeps its own calls.
  const std::vector<std::pair<int64_t, uint64_t>>& outer = thread->second.calls;
  const bool is_threads_own = call.is_root || (!outer.empty() && outer.back().first == 0);
  if (found == goroutines_.end() || found->second.thread != call.thread || is_threads_own) {
    thread->second.calls.emplace_back();
    return sink_.enter(call);
  }
  Running& running = found->second;
  running.adopted.push_back(
      {++adoptions_, running.own_calls, std::string{call.function}, std::string{call.object}});
  thread->second.calls.emplace_back(found->first, adoptions_);
  CallStep beneath = call;
  beneath.goroutine = running.goroutine;
  sink_.enter(beneath);
}

void GoroutineNester::leave(const CallStep& call) {
  if (call.goroutine.address != 0) {
    Running& running = goroutines_[call.stack()];
    end_adopted(running, call);
    running.thread = call.thread;
    threads_[call.thread].latest = call.stack();
    if (--running.own_calls == 0) goroutines_.erase(call.stack());
    return sink_.leave(call);
  }
  const auto thread = threads_.find(call.thread);
  if (thread == threads_.end() || thread->second.calls.empty()) return sink_.leave(call);
  const auto [stack, number] = thread->second.calls.back();
  thread->second.calls.pop_back();
  if (stack == 0) return sink_.leave(call);
  const auto found = goroutines_.find(stack);
  if (found == goroutines_.end()) return;
  Running& running = found->second;
  if (running.adopted.empty() || running.adopted.back().number != number ||
      running.adopted.back().own_calls != running.own_calls)
    return;
  running.adopted.pop_back();
  CallStep beneath = call;
  beneath.goroutine = running.goroutine;
  sink_.leave(beneath);
}

}  // namespace sonde
