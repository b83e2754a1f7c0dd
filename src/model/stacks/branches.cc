#include "model/stacks/branches.h"

#include <algorithm>

namespace sonde {

Branch trunk_of(const StackSet& set, Toward toward) {
  Branch trunk{0, set.total()};
  for (uint32_t i = 0; i < set.stacks().size(); ++i)
    trunk.positions.push_back(
        {i, toward == Toward::callers ? 0 : static_cast<int32_t>(set.stacks()[i].frames.size()) - 1});
  return trunk;
}

std::vector<Branch> branches_of(const StackSet& set, const Branch& from, Toward toward) {
  std::vector<Branch> branches;
  absl::flat_hash_map<FrameId, size_t> places;
  size_t latest = 0;
  for (const Branch::Position& position : from.positions) {
    const StackSet::Stack& stack = set.stacks()[position.stack];
    if (position.next < 0 || position.next >= std::ssize(stack.frames)) continue;
    const FrameId frame = stack.frames[static_cast<size_t>(position.next)];
    if (branches.empty() || branches[latest].frame != frame)
      latest = places.try_emplace(frame, branches.size()).first->second;
    if (latest == branches.size()) branches.push_back({frame});
    branches[latest].amount += stack.amount;
    branches[latest].positions.push_back(
        {position.stack, position.next + (toward == Toward::callers ? 1 : -1)});
  }
  std::ranges::stable_sort(branches, [](const Branch& a, const Branch& b) {
    return std::pair{a.amount.weight, a.amount.count} > std::pair{b.amount.weight, b.amount.count};
  });
  return branches;
}

}  // namespace sonde
