// A profile of any kind, weighed for drawing or comparing: one tree, and one or two measures.
#pragma once

#include <array>

#include "model/profile/profile.h"

namespace sonde {

struct Measure {
  std::string name;  // "time", "calls", "samples", an event, or what `callers` weighed by.
  bool is_time = false;
};

// What the numbers of folded stacks are called, since their file does not say.
constexpr std::string_view kUnknownMeasure = "weight";
// The node that stands for paths which an output had no room for.
constexpr std::string_view kMergedName = "[merged]";

struct Flame {
  using Figures = std::array<uint64_t, 2>;  // By measure.
  enum class Kind {
    program,
    kernel,
    label,  // No code: a command, a thread, or a stand-in for what is missing.
  };

  struct Entry {
    std::string name;
    std::string object;
    Kind kind = Kind::program;
    Figures self{};
    Figures total{};  // A call within another of the same function adds nothing.
  };

  // Of a node's times, as in CallTree::Node.
  struct Errors {
    float self = 0;
    float total = 0;
  };

  std::vector<Measure> measures;  // The main one first.
  std::vector<Entry> functions;   // Those of its profile keep their numbers.
  CallTree tree;                  // Only its shape counts. It is just a root if paths were not kept.
  std::vector<Figures> self{1};   // By node.
  absl::flat_hash_map<NodeId, Errors> errors;  // Of the nodes whose times rest on samples.

  Errors errors_of(NodeId id) const { return errors.contains(id) ? errors.at(id) : Errors{}; }
  FunctionId add_label(std::string name);
  // Adds to the node, which is made if it is new.
  NodeId add(NodeId parent, FunctionId function, Figures own);
  // By node: its own figures and those of all beneath it.
  std::vector<Figures> totals() const;
  // Of all functions.
  Figures whole() const;
  bool has_paths() const { return tree.size() > 1; }
};

inline Flame::Figures& operator+=(Flame::Figures& sum, const Flame::Figures& more) {
  sum = {sum[0] + more[0], sum[1] + more[1]};
  return sum;
}

std::vector<Measure> measures_of(const RunFacts& run);

// Threads that the profile keeps apart are its outermost frames.
Flame flame_of(const Profile& profile);

// Sets each function's figures from the tree.
void add_up_functions(Flame& flame);

// Keeps the `most` paths that have the largest share of either measure, and gives each caller of the others
// one node in their place. The functions' figures stay exact. Yields how many paths were merged.
size_t merge_light_paths(Flame& flame, size_t most);

}  // namespace sonde
