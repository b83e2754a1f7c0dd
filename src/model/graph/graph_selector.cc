#include "model/graph/graph_selector.h"

#include <algorithm>

namespace sonde {

bool borders_interrupt(std::string_view function) {
  return function.find("irq") != std::string_view::npos &&
         (function == "irq_enter_rcu" || function == "irq_exit_rcu" || function == "__irq_exit_rcu" ||
          function.ends_with("irqentry_exit_cond_resched") || function == "preempt_schedule_irq" ||
          function.starts_with("do_softirq") || function == "__do_softirq" || function == "handle_softirqs");
}

bool GraphSelector::show(Thread& thread, const CallStep& call) {
  if (thread.shown == 0) {
    if (shown_roots_ == limits_.roots) return false;
    ++shown_roots_;
    ++open_roots_;
  }
  ++thread.shown;
  sink_.enter(call);
  return true;
}

void GraphSelector::enter(const CallStep& call) {
  const auto place = call.is_root ? threads_.try_emplace(call.stack()).first : threads_.find(call.stack());
  if (place == threads_.end()) return;
  Thread& thread = place->second;
  const size_t depth = thread.shown + thread.held.size();
  const bool is_foreign =
      !limits_.has_interrupts && (call.is_in_interrupt || (depth > 0 && borders_interrupt(call.function)));
  if (depth == 0 && thread.hidden == 0) {
    if (is_foreign)
      ++roots_in_interrupts_;
    else
      ++seen_roots_;
  }
  const bool is_wanted = thread.hidden == 0 && !is_foreign && depth < limits_.depth &&
                         (limits_.pruned.empty() || call.function != limits_.pruned);
  if (is_wanted && limits_.least_ns > 0) {
    thread.held.push_back({std::string{call.comm}, std::string{call.function}, std::string{call.object},
                           std::string{call.values}, call.time_ns});
  } else if (!is_wanted || !show(thread, call)) {
    ++thread.hidden;
  }
}

void GraphSelector::leave(const CallStep& call) {
  const auto place = threads_.find(call.stack());
  if (place == threads_.end()) return;
  Thread& thread = place->second;
  // A caller lasts at least as long as its callee, so a long call releases all the held calls around it.
  if (thread.hidden == 0 && !thread.held.empty() &&
      call.duration_ns.value_or(call.time_ns - thread.held.back().time_ns) >= limits_.least_ns) {
    for (const Held& held : std::exchange(thread.held, {})) {
      CallStep entry{call.thread, held.comm, held.function, held.object, held.arguments, held.time_ns};
      entry.coroutine = call.coroutine;
      if (thread.hidden > 0 || !show(thread, entry)) ++thread.hidden;
    }
  }
  if (thread.hidden > 0) {
    --thread.hidden;
  } else if (!thread.held.empty()) {
    thread.held.pop_back();
  } else {
    sink_.leave(call);
    if (--thread.shown == 0) --open_roots_;
  }
  if (thread.shown + thread.held.size() + thread.hidden == 0) threads_.erase(place);
}

}  // namespace sonde
