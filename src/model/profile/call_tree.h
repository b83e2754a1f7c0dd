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

// A node always comes after its parent.
class CallTree {
 public:
  static constexpr NodeId kRoot = 0;

  struct Node {
    NodeId parent = kRoot;
    FunctionId function = 0;
    uint64_t calls = 0;
    int64_t self_ns = 0;
    // As in FunctionTotals: of its self time, and of its time with all beneath it.
    float self_error_ns = 0;
    float total_error_ns = 0;

    // Adds its figures.
    void add(const Node& other);
  };

  // Adds the node if it is new.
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

  // By node: its self time and that of all beneath it.
  std::vector<int64_t> inclusive_ns() const;

  // The nodes that lie beneath no other of the same function. Their times add up to its total.
  std::vector<NodeId> outermost_nodes() const;

  // Visits each node but the root, parents first, with the path from the root's child down to it.
  // `before` orders siblings. Returning false from `visit` leaves out what lies beneath the node.
  void walk(const std::function<bool(NodeId, NodeId)>& before,
            const std::function<bool(std::span<const NodeId> path)>& visit) const;

 private:
  std::vector<Node> nodes_{1};
  absl::flat_hash_map<uint64_t, NodeId> index_;
};

}  // namespace sonde
