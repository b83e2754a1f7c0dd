#include "engine/patch/sampling/division.h"

#include <algorithm>
#include <cmath>

#include "engine/patch/sampling/alignment.h"
#include "engine/patch/sampling/counting_cost.h"
#include "engine/patch/sampling/sampled_times.h"

namespace sonde::patch {
namespace {

constexpr NodeId kRoot = CallTree::kRoot;
constexpr NodeId kNoNode = UINT32_MAX;
// A node with less mixed time than this many periods shares the samples of its function's other such nodes.
constexpr double kFewPeriods = 4;
// Mixed time of this many periods without a sample is not down to chance.
constexpr double kUnseenPeriods = 20;
// The least standard deviation, in periods. A time that no sample fell in then has an error of three periods.
constexpr double kLeastDeviation = 1.5;

double squared(double value) { return value * value; }
double error_of(double variance) { return 2 * std::sqrt(variance); }

// Yields how much of the measured time `ns` was spent blocked, which the polls of /proc estimate. The running
// samples share the rest. That includes waits for a CPU, which no sample sees, so the rest may exceed their
// weight, but by at most kMostStretch times. Anything beyond that counts as blocked too.
double blocked_part(double ns, const SampleWeight& running, const SampleWeight& blocked) {
  constexpr double kMostStretch = 8;
  if (blocked.ns == 0) return 0;
  const double deviation = std::sqrt(blocked.squares);
  const double polled = std::clamp(ns - running.ns, blocked.ns - deviation, blocked.ns + deviation);
  return std::clamp(std::max(polled, ns - kMostStretch * running.ns), 0.0, ns);
}

// The samples of one timed node that have the same stack.
struct SampleGroup {
  NodeId node;
  Activity activity;
  SampleWeight weight;
  bool is_mixed;
  Alignment alignment;
  NodeId place = kRoot;  // The timed call's node in the new tree.
};

// Mixed time, and the groups of samples that it is divided by. Both are in the order of their nodes.
struct Pool {
  std::vector<std::pair<NodeId, double>> times;
  std::vector<const SampleGroup*> groups;
};

class Divider {
 public:
  Divider(ThreadProfile& thread, const ThreadSamples& samples, double period_ns)
      : thread_(thread),
        timed_(thread.tree),
        samples_(samples),
        period_ns_(period_ns),
        homes_(timed_.size(), kRoot),
        is_split_(timed_.size()) {}

  int64_t divide() {
    tree_.reserve(timed_.size() + samples_.stacks.size());
    variances_.reserve(timed_.size() + samples_.stacks.size());
    group_samples();
    find_homes();
    place_timed_time();
    for (const auto& [key, pool] : make_pools()) divide_pool(pool);
    place_calls();
    set_errors();
    thread_.tree = std::move(tree_);
    return std::llround(taken_out_ns_);
  }

 private:
  // The variances of one node of the new tree.
  struct Variances {
    // A timed node's total was measured. Its only uncertain part is the hooks' cost that was subtracted from
    // it.
    bool is_timed = false;
    double self = 0;
    double path = 0;  // Some measured time may belong to another path of the same function.
    double taken_out = 0;
  };

  void group_samples() {
    for (const bool is_mixed : {false, true}) {
      for (const auto& [key, weight] : is_mixed ? samples_.of_mixed : samples_.of_timed) {
        groups_.push_back(
            {key.node, key.activity, weight, is_mixed, align(timed_, key.node, samples_.stacks, key.stack)});
      }
    }
    std::ranges::stable_sort(groups_, {}, &SampleGroup::node);
  }

  NodeId child(NodeId parent, FunctionId function, bool is_timed) {
    const NodeId id = tree_.child(parent, function);
    variances_.resize(tree_.size());
    variances_[id].is_timed |= is_timed;
    return id;
  }

  // Places the groups whose stacks are whole, and returns their time by timed node and place. A group shares
  // most of its path with the one before it, and only the rest is looked up.
  absl::flat_hash_map<std::pair<NodeId, NodeId>, double> place_whole_stacks() {
    struct Visit {
      Alignment::Step step;
      NodeId place;
      double ns;
    };
    absl::flat_hash_map<std::pair<NodeId, NodeId>, double> votes;
    std::vector<Visit> path{{{}, kRoot, 0}};
    const auto leave_to = [&](size_t depth) {
      while (path.size() > depth + 1) {
        const Visit left = path.back();
        path.pop_back();
        path.back().ns += left.ns;
        if (left.step.timed != kRoot) votes[{left.step.timed, left.place}] += left.ns;
      }
    };
    for (SampleGroup& group : groups_) {
      if (group.alignment.start != kRoot) continue;
      const std::vector<Alignment::Step>& steps = group.alignment.steps;
      size_t shared = 0;
      while (shared < std::min(steps.size(), path.size() - 1) && steps[shared] == path[shared + 1].step)
        ++shared;
      leave_to(shared);
      for (const Alignment::Step& step : std::span{steps}.subspan(shared))
        path.push_back({step, child(path.back().place, step.function, step.timed != kRoot), 0});
      path.back().ns += group.weight.ns;
      group.place = path.back().place;
    }
    leave_to(0);
    return votes;
  }

  // A timed node's home in the new tree is the path by which most of its samples reached it. A node without
  // samples goes directly under its parent's home, since any counted calls between the two are unknown.
  void find_homes() {
    std::vector<double> most_votes(timed_.size());
    for (const auto& [choice, weight] : place_whole_stacks()) {
      const auto [node, place] = choice;
      if (most_votes[node] != 0) is_split_[node] = true;
      if (weight <= most_votes[node]) continue;
      most_votes[node] = weight;
      homes_[node] = place;
    }
    for (NodeId id = 1; id < timed_.size(); ++id) {
      if (most_votes[id] == 0) homes_[id] = child(homes_[timed_[id].parent], timed_[id].function, true);
      is_split_[id] = timed_[id].calls > 1 && (is_split_[id] || is_split_[timed_[id].parent]);
    }
    for (SampleGroup& group : groups_) {
      if (group.alignment.start == kRoot) continue;
      group.place = homes_[group.alignment.start];
      for (const auto& [function, node] : group.alignment.steps)
        group.place = child(group.place, function, node != kRoot);
    }
  }

  int64_t mixed_time(NodeId node) const {
    const auto found = samples_.mixed_time.find(node);
    if (found == samples_.mixed_time.end()) return 0;
    // Mixed time is capped by the node's self time, which the root does not have.
    return std::max<int64_t>(node == kRoot ? found->second : std::min(found->second, timed_[node].self_ns),
                             0);
  }

  // Time without counted calls stays with its function. Its samples only tell by which paths it was reached.
  void place_timed_time() {
    absl::flat_hash_map<NodeId, double> sampled_ns;
    const auto tells_path = [&](const SampleGroup& group) {
      return !group.is_mixed && is_split_[group.node] && !group.alignment.steps.empty();
    };
    for (const SampleGroup& group : groups_) {
      if (tells_path(group)) sampled_ns[group.node] += group.weight.ns;
    }
    for (NodeId id = 1; id < timed_.size(); ++id)
      tree_[homes_[id]].self_ns += timed_[id].self_ns - mixed_time(id);
    for (const SampleGroup& group : groups_) {
      if (!tells_path(group)) continue;
      const double scale =
          static_cast<double>(timed_[group.node].self_ns - mixed_time(group.node)) / sampled_ns[group.node];
      const auto ns = static_cast<int64_t>(group.weight.ns * scale);
      tree_[homes_[group.node]].self_ns -= ns;
      tree_[group.place].self_ns += ns;
      variances_[group.place].path += group.weight.squares * squared(scale);
    }
  }

  std::map<std::pair<FunctionId, NodeId>, Pool> make_pools() const {
    std::map<std::pair<FunctionId, NodeId>, Pool> pools;
    const auto pool_of = [&](NodeId node) -> Pool& {
      const bool is_small = node != kRoot && static_cast<double>(mixed_time(node)) < kFewPeriods * period_ns_;
      return pools[{timed_[node].function, is_small ? kNoNode : node}];
    };
    for (NodeId id = 0; id < timed_.size(); ++id) {
      if (mixed_time(id) > 0) pool_of(id).times.emplace_back(id, mixed_time(id));
    }
    for (const SampleGroup& group : groups_) {
      if (group.is_mixed && mixed_time(group.node) > 0) pool_of(group.node).groups.push_back(&group);
    }
    return pools;
  }

  // A part of a pool's time. Without a group of samples it stays with the timed call.
  struct Share {
    const SampleGroup* group;
    double ns;
    double variance;
    bool is_taken_out = false;
    bool is_callers = false;  // It goes to the caller of the group's innermost function.
  };

  // Splits the pool's time into the cost of sampling, the cost of the stubs, and a part for each group.
  std::vector<Share> shares_of(const Pool& pool) {
    double ns = 0;
    for (const auto& [node, time] : pool.times) ns += time;
    SampleWeight running;
    SampleWeight blocked;
    double cost_ns = 0;
    double counting_ns = 0;
    for (const SampleGroup* group : pool.groups) {
      cost_ns += group->weight.cost_ns;
      if (group->activity == Activity::counting) counting_ns += group->weight.ns;
      // Calibration has taken the hooks' time out already.
      if (group->activity == Activity::hooking) continue;
      SampleWeight& sum = group->activity == Activity::blocked ? blocked : running;
      sum.add(group->weight);
    }
    cost_ns = std::min(cost_ns, ns / 2);
    ns -= cost_ns;
    mixed_ns_ += ns;
    if (pool.groups.empty() && ns > kUnseenPeriods * period_ns_) unseen_ns_ += ns;
    const double blocked_ns = blocked_part(ns, running, blocked);
    const double running_ns = ns - blocked_ns;
    const double hidden = counting_.overlapped_part(counting_ns, running.ns);

    std::vector<Share> shares{{nullptr, cost_ns, 0, true}};
    for (const SampleGroup* group : pool.groups) {
      if (group->activity == Activity::hooking) continue;
      const double scale =
          group->activity == Activity::blocked ? blocked_ns / blocked.ns : running_ns / running.ns;
      const auto part = [&](double size) {
        return Share{group, group->weight.ns * scale * size, group->weight.squares * squared(scale * size)};
      };
      if (group->activity != Activity::counting) {
        shares.push_back(part(1));
        continue;
      }
      const std::vector<FunctionId>& counted = group->alignment.counted;
      const double own = counted.empty() ? 1 : counting_.own_part(counted.back());
      shares.emplace_back(part(1 - hidden)).is_taken_out = true;
      shares.emplace_back(part(hidden * own));
      shares.emplace_back(part(hidden * (1 - own))).is_callers = true;
    }
    if (running.ns == 0) shares.push_back({nullptr, running_ns, squared(running_ns / 2)});
    return shares;
  }

  // Each node gives up the same fraction of its time as overhead. The rest is dealt out in order, so that a
  // group mostly goes to its own node, and the tree grows by no more paths than there are groups and nodes.
  void divide_pool(const Pool& pool) {
    std::vector<Share> shares = shares_of(pool);
    double all_ns = 0;
    Share out{};
    for (const Share& share : shares) {
      all_ns += share.ns;
      out.ns += share.is_taken_out ? share.ns : 0;
      out.variance += share.is_taken_out ? share.variance : 0;
    }
    std::erase_if(shares, [](const Share& share) { return share.is_taken_out || share.ns <= 0; });
    taken_out_ns_ += out.ns;
    auto share = shares.begin();
    double share_left = share != shares.end() ? share->ns : 0;
    for (const auto& [node, time] : pool.times) {
      variances_[homes_[node]].taken_out += out.variance * time / all_ns;
      // The node's own part is uncertain even if no sample fell there.
      variances_[homes_[node]].self +=
          squared(std::min(kLeastDeviation * period_ns_, all_ns / 2)) * time / all_ns;
      for (double left = time * (1 - out.ns / all_ns); left > 0 && share != shares.end();) {
        const double ns = std::min(left, share_left);
        give(node, *share, ns);
        left -= ns;
        share_left -= ns;
        if (share_left <= 0 && ++share != shares.end()) share_left = share->ns;
      }
    }
  }

  void give(NodeId node, const Share& share, double ns) {
    const SampleGroup* group = share.group;
    NodeId place = group != nullptr && group->node == node ? group->place : homes_[node];
    if (group != nullptr) {
      std::span<const FunctionId> calls = group->alignment.counted;
      if (share.is_callers) calls = calls.first(calls.size() - 1);
      for (const FunctionId function : calls) place = child(place, function, false);
    }
    if (place == kRoot) return;
    tree_[place].self_ns += std::llround(ns);
    variances_[place].self += share.variance * ns / share.ns;
  }

  bool is_throttled(FunctionId function) const {
    const auto totals = thread_.totals.find(function);
    return totals != thread_.totals.end() && totals->second.sampled_calls != 0;
  }

  // A count is given for a path only where all of it is known to belong there. The rest is folded.
  void place_calls() {
    const auto fold = [&](FunctionId function, uint64_t calls) {
      if (calls != 0) tree_[child(child(kRoot, kFoldedMarker, true), function, true)].calls += calls;
    };
    for (NodeId id = 1; id < tree_.size(); ++id) {
      // Samples have placed this function's untimed calls, so they now count as sampled.
      if (variances_[id].is_timed) continue;
      FunctionTotals& totals = thread_.totals[tree_[id].function];
      totals.sampled_calls += std::exchange(totals.untimed_calls, 0);
    }
    absl::flat_hash_map<FunctionId, uint64_t> in_tree;
    for (NodeId id = 1; id < timed_.size(); ++id) {
      const CallTree::Node& node = timed_[id];
      in_tree[node.function] += node.calls;
      if (is_throttled(node.function) || is_split_[id]) {
        fold(node.function, node.calls);
      } else {
        tree_[homes_[id]].calls += node.calls;
      }
    }
    for (const auto& [function, totals] : thread_.totals) fold(function, totals.calls - in_tree[function]);
  }

  // Sums the variances up the tree, and gives each node and function an error of two standard deviations.
  void set_errors() {
    // A throttled function that no sample fell in still gets an error, as a bound on its time. That is a few
    // periods, but no more than all the time that was divided. If the sampler saw nothing for a long while,
    // the function may have had all of that while.
    const double least =
        squared(std::max(std::min(kLeastDeviation * period_ns_, mixed_ns_ / 2), unseen_ns_ / 2));
    std::vector<Variances> beneath = variances_;
    std::vector<double> of_totals(tree_.size());
    absl::flat_hash_map<FunctionId, double> of_self;
    for (NodeId id = tree_.size() - 1; id > kRoot; --id) {
      const Variances& own = variances_[id];
      const Variances& all = beneath[id];
      const bool throttled = is_throttled(tree_[id].function);
      of_totals[id] = throttled || !own.is_timed ? all.self + all.path : all.taken_out;
      of_self[tree_[id].function] += own.self;
      const double floor = throttled && tree_[id].calls == 0 ? least : 0;
      tree_[id].self_error_ns = static_cast<float>(error_of(own.self + own.path + floor));
      tree_[id].total_error_ns = static_cast<float>(error_of(of_totals[id] + own.path + floor));
      Variances& parent = beneath[tree_[id].parent];
      parent.self += all.self;
      parent.path += all.path;
      parent.taken_out += all.taken_out;
    }
    absl::flat_hash_map<FunctionId, double> of_total;
    for (const NodeId id : tree_.outermost_nodes()) of_total[tree_[id].function] += of_totals[id];
    for (auto& [function, totals] : thread_.totals) {
      const double floor = totals.sampled_calls != 0 ? std::max(least, 1.0) : 0;
      totals.self_error_ns = std::llround(error_of(of_self[function] + floor));
      totals.total_error_ns = std::llround(error_of(of_total[function] + floor));
    }
  }

  ThreadProfile& thread_;
  const CallTree& timed_;
  const ThreadSamples& samples_;
  double period_ns_;
  CountingCost counting_{samples_, period_ns_};
  std::vector<SampleGroup> groups_;
  CallTree tree_;
  std::vector<Variances> variances_{1};  // By node of the new tree.
  std::vector<NodeId> homes_;            // These two are by timed node.
  std::vector<bool> is_split_;           // The node was reached by more than one path.
  double taken_out_ns_ = 0;
  double mixed_ns_ = 0;
  double unseen_ns_ = 0;
};

}  // namespace

int64_t divide_mixed_time(ThreadProfile& thread, const ThreadSamples& samples, double period_ns) {
  return Divider{thread, samples, period_ns}.divide();
}

}  // namespace sonde::patch
