#include "model/graph/coroutine_nester.h"

namespace sonde {

// Ends the innermost adopted calls. The coroutine has continued while they were open, so they were not its.
void CoroutineNester::end_adopted(Running& running, const CallStep& next) {
  while (!running.adopted.empty() && running.adopted.back().own_calls == running.own_calls) {
    CallStep end{running.thread, next.comm, running.adopted.back().function, running.adopted.back().object};
    end.time_ns = next.time_ns;
    end.coroutine = running.coroutine;
    sink_.leave(end);
    running.adopted.pop_back();
  }
}

void CoroutineNester::enter(const CallStep& call) {
  if (call.coroutine.id != 0) {
    Running& running = coroutines_[call.stack()];
    if (running.thread != call.thread) end_adopted(running, call);
    running.coroutine = call.coroutine;
    running.thread = call.thread;
    ++running.own_calls;
    threads_[call.thread].latest = call.stack();
    return sink_.enter(call);
  }
  const auto thread = threads_.find(call.thread);
  if (thread == threads_.end()) return sink_.enter(call);
  const auto found = coroutines_.find(thread->second.latest);
  // A root is never adopted, and neither is a call beneath one that stayed with the thread.
  const std::vector<std::pair<int64_t, uint64_t>>& outer = thread->second.calls;
  const bool is_threads_own = call.is_root || (!outer.empty() && outer.back().first == 0);
  // Every user-space call on a fiber names that fiber, so one that does not shows that the thread left it.
  const bool has_left_fiber =
      found != coroutines_.end() && found->second.coroutine.is_fiber && call.object != "[kernel]";
  if (found == coroutines_.end() || found->second.thread != call.thread || is_threads_own || has_left_fiber) {
    thread->second.calls.emplace_back();
    return sink_.enter(call);
  }
  Running& running = found->second;
  running.adopted.push_back(
      {++adoptions_, running.own_calls, std::string{call.function}, std::string{call.object}});
  thread->second.calls.emplace_back(found->first, adoptions_);
  CallStep beneath = call;
  beneath.coroutine = running.coroutine;
  sink_.enter(beneath);
}

void CoroutineNester::leave(const CallStep& call) {
  if (call.coroutine.id != 0) {
    Running& running = coroutines_[call.stack()];
    end_adopted(running, call);
    running.thread = call.thread;
    threads_[call.thread].latest = call.stack();
    if (--running.own_calls == 0) coroutines_.erase(call.stack());
    return sink_.leave(call);
  }
  const auto thread = threads_.find(call.thread);
  if (thread == threads_.end() || thread->second.calls.empty()) return sink_.leave(call);
  const auto [stack, number] = thread->second.calls.back();
  thread->second.calls.pop_back();
  if (stack == 0) return sink_.leave(call);
  const auto found = coroutines_.find(stack);
  if (found == coroutines_.end()) return;
  Running& running = found->second;
  if (running.adopted.empty() || running.adopted.back().number != number ||
      running.adopted.back().own_calls != running.own_calls)
    return;
  running.adopted.pop_back();
  CallStep beneath = call;
  beneath.coroutine = running.coroutine;
  sink_.leave(beneath);
}

}  // namespace sonde
