#include "engine/patch/sampling/correction.h"

#include <algorithm>
#include <cmath>

namespace sonde::patch {
namespace {

// A function with more self time than this between two hooks is measured better than it could be sampled.
constexpr double kShortIntervalNs = 100;
constexpr double kFewestIntervals = 1000;
constexpr double kFewestSamples = 30;
// A function's measured time weighs as much as this many samples would.
constexpr double kWeightOfMeasurement = 2;
// Each call is given this much, so that a node keeps a share even if calibration took all of its time.
constexpr double kLeastCallNs = 1;

struct Evidence {
  double intervals = 0;
  double measured_ns = 0;
  SampleWeight running;
  SampleWeight blocked;

  // Waiting is measured well however short the other calls are.
  double running_ns() const { return std::max(measured_ns - blocked.ns, intervals * kLeastCallNs / 2); }
  bool is_short() const {
    return intervals >= kFewestIntervals && running_ns() < intervals * kShortIntervalNs;
  }
};

double share_of(const CallTree::Node& node) {
  return static_cast<double>(node.self_ns) + static_cast<double>(node.calls) * kLeastCallNs;
}

std::map<FunctionId, Evidence> gather_evidence(const ThreadProfile& thread, const ThreadSamples& samples) {
  std::map<FunctionId, Evidence> evidence;
  const CallTree& tree = thread.tree;
  for (NodeId id = 1; id < tree.size(); ++id) {
    Evidence& own = evidence[tree[id].function];
    own.measured_ns += share_of(tree[id]);
    own.intervals += static_cast<double>(tree[id].calls);
    evidence[tree[tree[id].parent].function].intervals += static_cast<double>(tree[id].calls);
  }
  for (const auto& [key, weight] : samples.of_timed) {
    const FunctionId function = samples.stacks[key.stack].function & ~frame::kBehindThunk;
    const auto found = key.stack != CallTree::kRoot ? evidence.find(function) : evidence.end();
    if (found == evidence.end() || key.activity == Activity::counting) continue;
    SampleWeight& sum = key.activity == Activity::blocked ? found->second.blocked : found->second.running;
    sum.add(weight);
  }
  std::erase_if(evidence, [&](const auto& entry) {
    const auto totals = thread.totals.find(entry.first);
    return totals == thread.totals.end() || !totals->second.timed() || !entry.second.is_short();
  });
  return evidence;
}

// A function's error is shared among its nodes, and reaches the totals above them.
void spread_errors(ThreadProfile& thread) {
  CallTree& tree = thread.tree;
  std::vector<double> variances(tree.size());
  for (NodeId id = tree.size() - 1; id > CallTree::kRoot; --id) {
    variances[id] += double{tree[id].self_error_ns} * tree[id].self_error_ns;
    variances[tree[id].parent] += variances[id];
    tree[id].total_error_ns = static_cast<float>(std::sqrt(variances[id]));
  }
  absl::flat_hash_map<FunctionId, double> by_function;
  for (const NodeId id : tree.outermost_nodes()) by_function[tree[id].function] += variances[id];
  for (auto& [function, totals] : thread.totals)
    totals.total_error_ns =
        std::max<int64_t>(std::llround(std::sqrt(by_function[function])), totals.self_error_ns);
}

}  // namespace

int64_t correct_short_calls(ThreadProfile& thread, const ThreadSamples& samples, double period_ns) {
  const std::map<FunctionId, Evidence> evidence = gather_evidence(thread, samples);
  double measured_ns = 0;
  double sampled_ns = 0;
  for (const auto& [function, known] : evidence) {
    measured_ns += known.running_ns();
    sampled_ns += known.running.ns;
  }
  if (sampled_ns < kFewestSamples * period_ns) return 0;

  // A function with many samples gets their time. One with few gets its measured time, scaled as all are.
  absl::flat_hash_map<FunctionId, double> corrected;
  for (const auto& [function, known] : evidence) {
    const double expected = known.running_ns() * sampled_ns / measured_ns;
    const double prior = kWeightOfMeasurement * period_ns;
    const double running = expected * (known.running.ns + prior) / (expected + prior);
    // One long call among short ones was measured well.
    const auto longest = static_cast<double>(thread.totals[function].max_ns);
    const bool has_long_call = longest > known.measured_ns / 10 && longest <= known.measured_ns;
    corrected[function] = std::max(running + known.blocked.ns, has_long_call ? longest : 0);
    const double error = 2 * running * std::sqrt(period_ns / (known.running.ns + prior));
    thread.totals[function].self_error_ns =
        std::llround(std::ceil(std::hypot(error, 2 * std::sqrt(known.blocked.squares))));
  }
  int64_t taken_out = 0;
  CallTree& tree = thread.tree;
  for (NodeId id = 1; id < tree.size(); ++id) {
    const auto found = corrected.find(tree[id].function);
    if (found == corrected.end()) continue;
    const double share = share_of(tree[id]) / std::max(evidence.at(found->first).measured_ns, 1.0);
    const int64_t self_ns = std::llround(share * found->second);
    taken_out += tree[id].self_ns - self_ns;
    tree[id].self_ns = self_ns;
    tree[id].self_error_ns =
        static_cast<float>(std::sqrt(share) * static_cast<double>(thread.totals[found->first].self_error_ns));
  }
  spread_errors(thread);
  return taken_out;
}

}  // namespace sonde::patch
