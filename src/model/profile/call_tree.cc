#include "model/profile/call_tree.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace sonde {

void CallTree::Node::add(const Node& other) {
  calls += other.calls;
  self_ns += other.self_ns;
  self_error_ns = std::hypot(self_error_ns, other.self_error_ns);
  total_error_ns = std::hypot(total_error_ns, other.total_error_ns);
}

std::vector<int64_t> CallTree::inclusive_ns() const {
  std::vector<int64_t> totals(size());
  for (NodeId id = size() - 1; id > kRoot; --id) {
    totals[id] += nodes_[id].self_ns;
    totals[nodes_[id].parent] += totals[id];
  }
  return totals;
}

std::vector<NodeId> CallTree::outermost_nodes() const {
  std::vector<NodeId> first_child(size(), kRoot);
  std::vector<NodeId> next_sibling(size(), kRoot);
  for (NodeId id = size() - 1; id > kRoot; --id)
    next_sibling[id] = std::exchange(first_child[nodes_[id].parent], id);

  std::vector<NodeId> outermost;
  absl::flat_hash_map<FunctionId, uint32_t> on_path;
  for (NodeId id = first_child[kRoot]; id != kRoot;) {
    if (on_path[nodes_[id].function]++ == 0) outermost.push_back(id);
    // From a leaf, the walk leaves nodes until one has a sibling.
    NodeId next = first_child[id];
    for (; next == kRoot && id != kRoot; id = nodes_[id].parent) {
      --on_path[nodes_[id].function];
      next = next_sibling[id];
    }
    id = next;
  }
  return outermost;
}

absl::flat_hash_map<FunctionId, int64_t> CallTree::totals_ns() const {
  absl::flat_hash_map<FunctionId, int64_t> totals;
  const std::vector<int64_t> inclusive = inclusive_ns();
  for (const NodeId id : outermost_nodes()) totals[nodes_[id].function] += inclusive[id];
  return totals;
}

void CallTree::walk(const std::function<bool(NodeId, NodeId)>& before,
                    const std::function<bool(std::span<const NodeId>)>& visit) const {
  // The children of node n are children[first[n]] up to children[first[n + 1]].
  std::vector<NodeId> first(size() + 2);
  for (NodeId id = 1; id < size(); ++id) ++first[nodes_[id].parent + 2];
  std::partial_sum(first.begin(), first.end(), first.begin());
  std::vector<NodeId> children(size());
  for (NodeId id = 1; id < size(); ++id) children[first[nodes_[id].parent + 1]++] = id;

  std::vector<NodeId> path;
  std::vector<NodeId> pending;
  const auto add_children = [&](NodeId parent) {
    const std::span siblings{children.data() + first[parent], children.data() + first[parent + 1]};
    std::ranges::stable_sort(siblings, before);
    pending.insert(pending.end(), siblings.rbegin(), siblings.rend());
  };
  add_children(kRoot);
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    while (!path.empty() && path.back() != nodes_[id].parent) path.pop_back();
    path.push_back(id);
    if (visit(path)) add_children(id);
  }
}

}  // namespace sonde
