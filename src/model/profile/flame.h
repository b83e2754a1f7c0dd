// A profile may hold times and calls, the counts and weights of samples, or numbers of no known unit, for one
// thread or many. A Flame spares the flame graph, the page and the comparison those cases: it is one tree, in
// which every node has one or two plain numbers, and a list of measures that says what the numbers are.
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
    label,  // Not code, but a command, a thread, or a stand-in for missing frames.
  };

  struct Entry {
    std::string name;
    std::string object;
    Kind kind = Kind::program;
    Figures self{};
    Figures total{};  // With callees. A recursive call is not counted again.
  };

  // The margins of error of a node's times, as in CallTree::Node.
  struct Errors {
    float self = 0;
    float total = 0;
  };

  std::vector<Measure> measures;  // The main one first.
  std::vector<Entry> functions;   // The profile's functions keep their ids.
  CallTree tree;                  // Only the structure is used. It is just a root if paths were not kept.
  std::vector<Figures> self{1};   // By node.
  absl::flat_hash_map<NodeId, Errors> errors;  // Only for nodes whose times come from samples.

  Errors errors_of(NodeId id) const { return errors.contains(id) ? errors.at(id) : Errors{}; }
  FunctionId add_label(std::string name);
  // Adds `own` to the self figures of a child of `parent`, which is made if it is new.
  NodeId add(NodeId parent, FunctionId function, Figures own);
  // For each node, its self figures plus those of all its descendants.
  std::vector<Figures> totals() const;
  // The sum of all self figures.
  Figures whole() const;
  bool has_paths() const { return tree.size() > 1; }
};

inline Flame::Figures& operator+=(Flame::Figures& sum, const Flame::Figures& more) {
  sum = {sum[0] + more[0], sum[1] + more[1]};
  return sum;
}

std::vector<Measure> measures_of(const RunFacts& run);

// If the profile keeps threads apart, each thread becomes an outermost frame.
Flame flame_of(const Profile& profile);

// Sets each function's figures from the tree.
void add_up_functions(Flame& flame);

// Keeps the `most` paths that have the largest share of either measure. The other callees of each kept node
// become one kMergedName node. The functions' figures stay exact. Returns how many paths were merged.
size_t merge_light_paths(Flame& flame, size_t most);

}  // namespace sonde
