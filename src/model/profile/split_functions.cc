#include "model/profile/split_functions.h"

#include <numeric>

namespace sonde {
namespace {

// For each function, the id that stands for all of its pieces. That is the whole function if there is one.
std::vector<FunctionId> choose_owners(const std::vector<Function>& functions) {
  std::vector<FunctionId> owners(functions.size());
  std::iota(owners.begin(), owners.end(), 0);
  for (FunctionId id = 0; id < functions.size(); ++id) {
    if (functions[id].piece == Function::Piece::whole) continue;
    const auto is_same = [&](const Function& other) {
      return other.symbol == functions[id].symbol && other.path == functions[id].path;
    };
    auto owner = std::ranges::find_if(functions, [&](const Function& other) {
      return other.piece == Function::Piece::whole && is_same(other);
    });
    if (owner == functions.end()) owner = std::ranges::find_if(functions, is_same);
    owners[id] = static_cast<FunctionId>(owner - functions.begin());
  }
  return owners;
}

CallTree joined_tree(const CallTree& tree, const std::vector<Function>& functions,
                     const std::vector<FunctionId>& owners) {
  CallTree joined;
  std::vector<NodeId> places(tree.size(), CallTree::kRoot);
  for (NodeId id = 1; id < tree.size(); ++id) {
    CallTree::Node node = tree[id];
    if (functions[node.function].piece == Function::Piece::tail) node.calls = 0;
    places[id] = joined.child(places[node.parent], owners[node.function]);
    joined[places[id]].add(node);
  }
  return joined;
}

void join_totals(ThreadProfile& thread, const std::vector<Function>& functions,
                 const std::vector<FunctionId>& owners) {
  std::map<FunctionId, uint64_t> timed_tails;
  std::map<FunctionId, FunctionTotals> joined;
  for (auto& [id, totals] : thread.totals) {
    if (functions[id].piece == Function::Piece::tail) {
      timed_tails[owners[id]] += totals.calls - totals.untimed_calls;
      totals.calls = totals.untimed_calls = 0;
    }
    joined[owners[id]].add(totals);
  }
  for (const auto& [id, calls] : timed_tails)
    joined[id].untimed_calls -= std::min(joined[id].untimed_calls, calls);
  thread.totals = std::move(joined);
}

}  // namespace

void join_split_functions(Profile& profile) {
  std::vector<Function>& functions = profile.functions;
  if (std::ranges::count(functions, Function::Piece::whole, &Function::piece) == std::ssize(functions))
    return;
  const std::vector<FunctionId> owners = choose_owners(functions);
  for (ThreadProfile& thread : profile.threads) {
    thread.tree = joined_tree(thread.tree, functions, owners);
    join_totals(thread, functions, owners);
  }
  for (FunctionId id = 0; id < functions.size(); ++id) {
    if (functions[id].untimed_reason.empty()) functions[owners[id]].untimed_reason.clear();
    functions[id].piece = Function::Piece::whole;
  }
}

}  // namespace sonde
