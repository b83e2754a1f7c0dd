#include "model/profile/profile.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cmath>
#include <tuple>

namespace sonde {
namespace {

double sort_value(const FunctionTotals& totals, SortKey key) {
  switch (key) {
    case SortKey::calls: return static_cast<double>(totals.calls);
    case SortKey::total: return static_cast<double>(totals.total_ns);
    case SortKey::self: return static_cast<double>(totals.self_ns);
    case SortKey::mean: return totals.mean_ns();
    case SortKey::max: return totals.has_max() ? static_cast<double>(totals.max_ns) : 0;
  }
  return 0;
}

// The other tree's function ids are shifted by `first`.
void add_tree(CallTree& tree, const CallTree& other, FunctionId first) {
  std::vector<NodeId> places(other.size(), CallTree::kRoot);
  for (NodeId id = 1; id < other.size(); ++id) {
    const CallTree::Node& node = other[id];
    places[id] = tree.child(places[node.parent], first + node.function);
    tree[places[id]].add(node);
  }
}

// The errors of independent samples add up as squares.
int64_t combined_error(int64_t a, int64_t b) {
  return a == 0 || b == 0 ? a + b : std::llround(std::hypot(a, b));
}

// An error of a nanosecond in the hook's cost adds up over millions of calls, and subtracting it can leave a
// function less time than its longest call took. That call was measured well, so the shortfall is added back
// along the function's heaviest path.
void restore_longest_calls(ThreadProfile& thread) {
  const auto falls_short = [](const auto& entry) { return entry.second.max_ns > entry.second.total_ns; };
  if (std::ranges::none_of(thread.totals, falls_short)) return;
  CallTree& tree = thread.tree;
  const std::vector<int64_t> inclusive = tree.inclusive_ns();
  absl::flat_hash_map<FunctionId, NodeId> heaviest;
  absl::flat_hash_map<FunctionId, int64_t> in_tree;
  for (const NodeId id : tree.outermost_nodes()) {
    NodeId& best = heaviest.try_emplace(tree[id].function, id).first->second;
    if (inclusive[id] > inclusive[best]) best = id;
    in_tree[tree[id].function] += inclusive[id];
  }
  // Callees come first, since the time that they get back also counts for their callers.
  for (NodeId id = tree.size() - 1; id > CallTree::kRoot; --id) {
    const FunctionId function = tree[id].function;
    const auto totals = thread.totals.find(function);
    if (heaviest[function] != id || totals == thread.totals.end()) continue;
    const int64_t missing = totals->second.max_ns - std::max(totals->second.total_ns, in_tree[function]);
    if (missing <= 0) continue;
    tree[id].self_ns += missing;
    totals->second.self_ns += missing;
    totals->second.total_ns = totals->second.max_ns - missing;
    absl::flat_hash_set<FunctionId> on_path;
    for (NodeId above = id; above != CallTree::kRoot; above = tree[above].parent)
      on_path.insert(tree[above].function);
    for (const FunctionId each : on_path) {
      in_tree[each] += missing;
      if (thread.totals.contains(each)) thread.totals[each].total_ns += missing;
    }
  }
}

}  // namespace

void FunctionTotals::add(const FunctionTotals& other) {
  calls += other.calls;
  untimed_calls += other.untimed_calls;
  if (__builtin_add_overflow(total_ns, other.total_ns, &total_ns)) total_ns = INT64_MAX;
  self_ns += other.self_ns;
  max_ns = std::max(max_ns, other.max_ns);
  sampled_calls += other.sampled_calls;
  total_error_ns = combined_error(total_error_ns, other.total_error_ns);
  self_error_ns = combined_error(self_error_ns, other.self_error_ns);
  matches.resize(std::max(matches.size(), other.matches.size()));
  for (size_t i = 0; i < other.matches.size(); ++i) matches[i] += other.matches[i];
  durations.add(other.durations);
}

void add_profile(Profile& profile, Profile other) {
  const auto first = static_cast<FunctionId>(profile.functions.size());
  std::ranges::move(other.functions, std::back_inserter(profile.functions));
  for (ThreadProfile& thread : other.threads) {
    auto same = std::ranges::find(profile.threads, thread.tid, &ThreadProfile::tid);
    if (same == profile.threads.end())
      same = profile.threads.insert(same, {thread.pid, thread.tid, thread.name});
    add_tree(same->tree, thread.tree, first);
    for (auto& [function, totals] : thread.totals) same->totals[first + function] = std::move(totals);
  }
  RunFacts& run = profile.run;
  run.hooked_functions += other.run.hooked_functions;
  run.losses.add(other.run.losses);
  std::ranges::move(other.run.skipped, std::back_inserter(run.skipped));
  std::ranges::move(other.run.notes, std::back_inserter(run.notes));
}

std::map<FunctionId, FunctionTotals> combined_totals(const Profile& profile) {
  std::map<FunctionId, FunctionTotals> combined;
  for (const ThreadProfile& thread : profile.threads) {
    for (const auto& [function, totals] : thread.totals) combined[function].add(totals);
  }
  return combined;
}

void merge_threads(Profile& profile) {
  if (!profile.run.per_thread) return;
  ThreadProfile merged;
  merged.totals = combined_totals(profile);
  for (const ThreadProfile& thread : profile.threads) add_tree(merged.tree, thread.tree, 0);
  profile.threads.clear();
  profile.threads.push_back(std::move(merged));
  profile.run.per_thread = false;
}

void settle_negative_times(ThreadProfile& thread) {
  CallTree& tree = thread.tree;
  absl::flat_hash_map<FunctionId, int64_t> before = tree.totals_ns();
  absl::flat_hash_map<FunctionId, int64_t> self;
  for (NodeId id = tree.size() - 1; id > CallTree::kRoot; --id) {
    if (tree[id].self_ns < 0) tree[tree[id].parent].self_ns += std::exchange(tree[id].self_ns, 0);
    self[tree[id].function] += tree[id].self_ns;
  }
  tree[CallTree::kRoot].self_ns = 0;
  // A caller with too little time of its own passes the debt on, and its total then grows as its path's does.
  absl::flat_hash_map<FunctionId, int64_t> after = tree.totals_ns();
  for (auto& [function, totals] : thread.totals) {
    totals.self_ns = self[function];
    totals.total_ns = std::max(totals.total_ns + after[function] - before[function], totals.self_ns);
  }
  restore_longest_calls(thread);
  for (auto& [function, totals] : thread.totals) {
    totals.total_ns = std::max(totals.total_ns, totals.max_ns);
    totals.max_ns = std::max(totals.max_ns, static_cast<int64_t>(totals.mean_ns()));
  }
}

std::vector<FunctionRow> sorted_rows(const Profile& profile,
                                     const std::map<FunctionId, FunctionTotals>& totals, SortKey key) {
  std::vector<FunctionRow> rows;
  rows.reserve(totals.size());
  for (const auto& [function, figures] : totals) rows.push_back({&profile.functions[function], figures});
  const auto rank = [&](const FunctionRow& row) {
    return std::tuple{-sort_value(row.totals, key), ~row.totals.calls, std::string_view{row.function->name},
                      std::string_view{row.function->object}, row.function->address};
  };
  std::ranges::sort(rows, {}, rank);
  return rows;
}

}  // namespace sonde
