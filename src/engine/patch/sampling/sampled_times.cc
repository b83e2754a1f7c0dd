#include "engine/patch/sampling/sampled_times.h"

#include <algorithm>
#include <cmath>

#include "engine/patch/sampling/correction.h"
#include "engine/patch/sampling/division.h"

namespace sonde::patch {
namespace {

struct Waits {
  double for_children = 0;
  double for_sonde = 0;
  double error_ns = 0;
};

// A child's time is in the profile under its own functions. Its parent's wait for it would count that time
// again, and would outweigh them all.
void separate_child_waits(Profile& profile, CallTree& tree, ThreadSamples& samples) {
  constexpr double kErrorOfOneWait = 5e6;  // Allows for a poll at each end, and the child's exec and exit.
  std::map<NodeId, Waits> by_node;
  for (auto* weights : {&samples.of_timed, &samples.of_mixed}) {
    absl::erase_if(*weights, [&](const auto& entry) {
      const auto& [key, weight] = entry;
      if (key.activity != Activity::awaiting_child && key.activity != Activity::awaiting_sonde) return false;
      Waits& waits = by_node[key.node];
      double& waited = key.activity == Activity::awaiting_child ? waits.for_children : waits.for_sonde;
      waited += weight.ns;
      waits.error_ns += kErrorOfOneWait * static_cast<double>(weight.count);
      return true;
    });
  }
  by_node.erase(CallTree::kRoot);
  for (auto& [node, waits] : by_node) {
    const auto self = static_cast<double>(tree[node].self_ns);
    const double seen = waits.for_children + waits.for_sonde;
    // An import such as waitpid does nothing but wait, so the polls need only tell what for.
    const bool is_import = profile.functions[tree[node].function].path.empty();
    const double waited = is_import && self < seen + waits.error_ns ? self : std::min(seen, self);
    const int64_t held = std::llround(std::min(waits.for_sonde, waited));
    tree[node].self_ns -= std::llround(waited);
    profile.run.held_ns += held;
    if (std::llround(waited) > held)
      tree[tree.child(node, kChildrenMarker)].self_ns += std::llround(waited) - held;
  }
}

// Each sample took some time from the call that it fell in. A rare function keeps what the clock measured,
// and so does one long call among many short ones.
int64_t take_out_sampling(ThreadProfile& thread, const ThreadSamples& samples) {
  constexpr uint64_t kFewCalls = 100;
  int64_t taken_out = 0;
  absl::flat_hash_map<FunctionId, int64_t> beyond_longest;
  for (const auto& [function, totals] : thread.totals)
    beyond_longest[function] = totals.total_ns - totals.max_ns;
  for (const auto& [key, weight] : samples.of_timed) {
    CallTree::Node& node = thread.tree[key.node];
    const auto totals = thread.totals.find(node.function);
    if (totals == thread.totals.end() || totals->second.calls <= kFewCalls) continue;
    int64_t& spare = beyond_longest[node.function];
    const int64_t cost = std::min<int64_t>({std::llround(weight.cost_ns), node.self_ns / 2, spare});
    spare -= cost;
    node.self_ns -= cost;
    taken_out += cost;
  }
  return taken_out;
}

// The hooks keep each function's total apart from the tree, where it is exact even if the tree is folded. So
// each total is adjusted by as much as the function's total in the tree has changed since `before`.
void adjust_totals(ThreadProfile& thread, absl::flat_hash_map<FunctionId, int64_t> before) {
  constexpr double kRareFactor = 100;
  absl::flat_hash_map<FunctionId, int64_t> after = thread.tree.totals_ns();
  absl::flat_hash_map<FunctionId, int64_t> self;
  for (NodeId id = 1; id < thread.tree.size(); ++id)
    self[thread.tree[id].function] += thread.tree[id].self_ns;
  for (auto& [function, totals] : thread.totals) {
    const int64_t measured = totals.total_ns;
    totals.self_ns = self[function];
    totals.total_ns = std::max(measured + after[function] - before[function], totals.self_ns);
    if (totals.total_ns == measured) continue;
    // The longest call is taken to have shrunk as the mean did, unless it is a rare one among short calls.
    const double scale =
        static_cast<double>(totals.max_ns) > kRareFactor * totals.mean_ns()
            ? 1
            : static_cast<double>(totals.total_ns) / static_cast<double>(std::max<int64_t>(measured, 1));
    const double longest =
        std::max(static_cast<double>(totals.max_ns) * std::min(scale, 1.0), totals.mean_ns());
    totals.max_ns = std::min<int64_t>(std::llround(longest), totals.total_ns);
  }
}

}  // namespace

void apply_samples(Profile& profile, ThreadProfile& thread, ThreadSamples samples, bool every_call) {
  if (samples.of_timed.empty() && samples.of_mixed.empty() && samples.mixed_time.empty()) return;
  absl::flat_hash_map<FunctionId, int64_t> before = thread.tree.totals_ns();
  separate_child_waits(profile, thread.tree, samples);
  profile.run.hook_cost_ns += take_out_sampling(thread, samples);
  const auto period_ns = static_cast<double>(profile.run.sampling->period_ns);
  profile.run.hook_cost_ns += every_call ? correct_short_calls(thread, samples, period_ns)
                                         : divide_mixed_time(thread, samples, period_ns);
  adjust_totals(thread, std::move(before));
}

}  // namespace sonde::patch
