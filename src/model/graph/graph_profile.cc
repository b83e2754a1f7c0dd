#include "model/graph/graph_profile.h"

namespace sonde {

void GraphProfile::enter(const CallStep& call) {
  key_.assign(call.function).append(1, '\0').append(call.object);
  const auto [named, is_new] = functions_.try_emplace(key_, profile_.functions.size());
  if (is_new) profile_.functions.push_back({std::string{call.function}, std::string{call.object}});
  const bool per_thread = profile_.run.per_thread;
  Thread& thread =
      threads_.try_emplace(call.stack(), Thread{per_thread ? profile_.threads.size() : 0}).first->second;
  if (thread.index == profile_.threads.size())
    profile_.threads.push_back(per_thread ? ThreadProfile{0, call.tid(), std::string{call.comm}}
                                          : ThreadProfile{});
  CallTree& tree = profile_.threads[thread.index].tree;
  thread.calls.push_back(
      {tree.child(thread.calls.empty() ? CallTree::kRoot : thread.calls.back().node, named->second),
       call.time_ns});
  ++thread.active[named->second];
}

void GraphProfile::leave(const CallStep& call) {
  Thread& thread = threads_.at(call.stack());
  ThreadProfile& figures = profile_.threads[thread.index];
  const Open ended = thread.calls.back();
  thread.calls.pop_back();
  const int64_t duration =
      std::clamp(call.duration_ns.value_or(std::min(call.time_ns - ended.start_ns, int64_t{1} << 52)),
                 ended.beneath_ns, ended.beneath_ns + time_left_ns_);
  time_left_ns_ -= duration - ended.beneath_ns;
  if (!thread.calls.empty()) thread.calls.back().beneath_ns += duration;
  CallTree::Node& node = figures.tree[ended.node];
  FunctionTotals& totals = figures.totals[node.function];
  ++node.calls;
  ++totals.calls;
  node.self_ns += duration - ended.beneath_ns;
  totals.self_ns += duration - ended.beneath_ns;
  if (--thread.active[node.function] == 0) totals.total_ns += duration;
  totals.max_ns = std::max(totals.max_ns, duration);
  if (!call.duration_ns) profile_.run.losses.add(Loss::unfinished_calls);
}

Profile GraphProfile::take() {
  if (profile_.threads.empty() && !profile_.run.per_thread) profile_.threads.emplace_back();
  return std::move(profile_);
}

}  // namespace sonde
