#include "model/profile/flame.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "model/stacks/stacks.h"

namespace sonde {
namespace {

using Figures = Flame::Figures;

Figures figures_of(const RunFacts& run, int64_t time, uint64_t calls) {
  return run.has_times ? Figures{static_cast<uint64_t>(std::max<int64_t>(time, 0)), calls}
                       : Figures{calls, 0};
}

Flame::Kind kind_of(const Function& function, const RunFacts& run) {
  if (is_kernel_object(function.object)) return Flame::Kind::kernel;
  // In a recording of a named event all code has an object, so a frame without one is a sample's command.
  const bool is_command = run.stacks && !run.stacks->event.empty() && function.object.empty();
  return is_command || is_marker(function.name) || function.name == kTruncatedName ? Flame::Kind::label
                                                                                   : Flame::Kind::program;
}

void add_paths(Flame& flame, const RunFacts& run, const ThreadProfile& thread) {
  std::vector<NodeId> places(thread.tree.size(), CallTree::kRoot);
  if (run.per_thread && thread.tree.size() > 1) {
    const FunctionId label = flame.add_label(fmt::format("{} (tid {})", thread.name, thread.tid));
    places.front() = flame.add(CallTree::kRoot, label, {});
  }
  flame.tree.reserve(flame.tree.size() + thread.tree.size());
  for (NodeId id = 1; id < thread.tree.size(); ++id) {
    const CallTree::Node& node = thread.tree[id];
    places[id] = flame.add(places[node.parent], node.function, figures_of(run, node.self_ns, node.calls));
    if (node.self_error_ns > 0 || node.total_error_ns > 0)
      flame.errors[places[id]] = {node.self_error_ns, node.total_error_ns};
  }
}

}  // namespace

FunctionId Flame::add_label(std::string name) {
  functions.push_back({std::move(name), {}, Kind::label});
  return static_cast<FunctionId>(functions.size() - 1);
}

NodeId Flame::add(NodeId parent, FunctionId function, Figures own) {
  const NodeId id = tree.child(parent, function);
  self.resize(tree.size());
  self[id] += own;
  return id;
}

std::vector<Figures> Flame::totals() const {
  std::vector<Figures> sums = self;
  for (NodeId id = tree.size() - 1; id > CallTree::kRoot; --id) sums[tree[id].parent] += sums[id];
  return sums;
}

Figures Flame::whole() const {
  Figures sum{};
  if (has_paths()) {
    for (const Figures& own : self) sum += own;
  } else {
    for (const Entry& function : functions) sum += function.self;
  }
  return sum;
}

std::vector<Measure> measures_of(const RunFacts& run) {
  std::vector<Measure> measures;
  const bool are_samples = run.stacks && run.stacks->are_samples;
  if (are_samples && run.stacks->event.empty()) return {{std::string{kUnknownMeasure}}};
  if (run.has_times && are_samples) {
    const std::string& event = run.stacks->event;
    measures.push_back({event, event.starts_with("cpu-clock") || event.starts_with("task-clock")});
  } else if (run.has_times) {
    measures.push_back(run.stacks ? Measure{run.stacks->weight} : Measure{"time", true});
  }
  if (run.has_calls || measures.empty()) measures.push_back({are_samples ? "samples" : "calls"});
  return measures;
}

Flame flame_of(const Profile& profile) {
  const RunFacts& run = profile.run;
  Flame flame{measures_of(run)};
  for (const Function& function : profile.functions)
    flame.functions.push_back({function.name, function.object, kind_of(function, run)});
  if (run.has_paths) {
    for (const ThreadProfile& thread : profile.threads) add_paths(flame, run, thread);
  }
  add_up_functions(flame);
  if (run.stacks) return flame;
  // The functions' totals were measured apart from the tree, and are exact even where the tree was folded.
  for (const auto& [id, totals] : combined_totals(profile)) {
    Flame::Entry& function = flame.functions[id];
    function.self = figures_of(run, totals.self_ns, totals.calls);
    function.total[0] = run.has_times ? figures_of(run, totals.total_ns, 0)[0] : function.total[0];
    for (size_t i = 0; i < function.self.size(); ++i)
      function.total[i] = std::max(function.total[i], function.self[i]);
  }
  return flame;
}

void add_up_functions(Flame& flame) {
  for (Flame::Entry& function : flame.functions) function.self = function.total = {};
  const std::vector<Figures> totals = flame.totals();
  for (NodeId id = 1; id < flame.tree.size(); ++id)
    flame.functions[flame.tree[id].function].self += flame.self[id];
  for (const NodeId id : flame.tree.outermost_nodes())
    flame.functions[flame.tree[id].function].total += totals[id];
}

size_t merge_light_paths(Flame& flame, size_t most) {
  const size_t paths = flame.tree.size() - 1;
  if (paths <= most) return 0;
  const std::vector<Figures> totals = flame.totals();
  const auto share = [&](NodeId id, size_t measure) {
    return static_cast<double>(totals[id][measure]) /
           static_cast<double>(std::max<uint64_t>(totals[CallTree::kRoot][measure], 1));
  };
  std::vector<std::pair<double, NodeId>> ranks;
  for (NodeId id = 1; id <= paths; ++id) ranks.emplace_back(-std::max(share(id, 0), share(id, 1)), id);
  // The heaviest nodes always form a tree, since a tie goes to the parent.
  std::ranges::nth_element(ranks, ranks.begin() + static_cast<ptrdiff_t>(most));
  std::vector<bool> is_kept(flame.tree.size());
  is_kept[CallTree::kRoot] = true;
  for (const auto& [rank, id] : std::span{ranks}.first(most)) is_kept[id] = true;

  const CallTree tree = std::exchange(flame.tree, {});
  const std::vector<Figures> self = std::exchange(flame.self, std::vector<Figures>(1));
  const absl::flat_hash_map<NodeId, Flame::Errors> errors = std::exchange(flame.errors, {});
  const FunctionId merged = flame.add_label(std::string{kMergedName});
  std::vector<NodeId> places(tree.size(), CallTree::kRoot);
  for (NodeId id = 1; id < tree.size(); ++id) {
    const CallTree::Node& node = tree[id];
    const auto error = errors.find(id);
    if (is_kept[id]) {
      places[id] = flame.add(places[node.parent], node.function, self[id]);
      if (error != errors.end()) flame.errors[places[id]] = error->second;
    } else if (is_kept[node.parent]) {
      const NodeId place = flame.add(places[node.parent], merged, totals[id]);
      if (error == errors.end()) continue;
      Flame::Errors& sum = flame.errors[place];
      sum.self = sum.total = std::hypot(sum.total, error->second.total);
    }
  }
  return paths - most;
}

}  // namespace sonde
