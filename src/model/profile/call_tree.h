// Calls and time by call path.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace sonde {

using FunctionId = uint32_t;
using NodeId = uint32_t;

// A tree with one node for each distinct call path. Node 0 is the root, which stands for no function. A
// node's id is always greater than its parent's, so a loop over the ids in either direction replaces
// recursion.
class CallTree {
 public:
  static constexpr NodeId kRoot = 0;

  struct Node {
    NodeId parent = kRoot;
    FunctionId function = 0;
    uint64_t calls = 0;
    int64_t self_ns = 0;
    // The margins of error of the node's self time and inclusive time, as FunctionTotals defines them.
    float self_error_ns = 0;
    float total_error_ns = 0;

    // Adds the other node's calls and time to this one's.
    void add(const Node& other);
  };

  // Finds the child of `parent` for this function, and adds it if there is none.
  NodeId child(NodeId parent, FunctionId function) {
    const auto [place, added] = index_.try_emplace(uint64_t{parent} << 32 | function, nodes_.size());
    if (added) nodes_.push_back({parent, function});
    return place->second;
  }

  void reserve(size_t nodes) {
    nodes_.reserve(nodes);
    index_.reserve(nodes);
  }

  Node& operator[](NodeId id) { return nodes_[id]; }
  const Node& operator[](NodeId id) const { return nodes_[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }

  // For each node, its self time plus that of all its descendants.
  std::vector<int64_t> inclusive_ns() const;

  // The nodes that have no ancestor of the same function. Summing their inclusive times gives a function's
  // total without counting recursion twice.
  std::vector<NodeId> outermost_nodes() const;
  // That sum, by function.
  absl::flat_hash_map<FunctionId, int64_t> totals_ns() const;

  // Visits each node but the root, parents first, with the path from the root's child down to it.
  // `before` orders siblings. Returning false from `visit` leaves out what lies beneath the node.
  void walk(const std::function<bool(NodeId, NodeId)>& before,
            const std::function<bool(std::span<const NodeId> path)>& visit) const;

 private:
  std::vector<Node> nodes_{1};
  absl::flat_hash_map<uint64_t, NodeId> index_;
};

}  // namespace sonde
