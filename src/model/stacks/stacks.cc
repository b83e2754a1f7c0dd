#include "model/stacks/stacks.h"

#include <fmt/core.h>

#include <algorithm>

namespace sonde {

std::string Frame::name() const {
  if (function.empty()) return address == 0 ? "0" : fmt::format("{:#x}", address);
  return inlined ? function + " (inlined)" : function;
}

bool is_kernel_object(std::string_view object) {
  constexpr std::string_view kOfPrograms[] = {"[vdso",  "[vsyscall]", "[unknown]",
                                              "[heap]", "[stack",     "[anon"};
  return object.starts_with('[') && object.ends_with(']') &&
         std::ranges::none_of(kOfPrograms, [&](std::string_view start) { return object.starts_with(start); });
}

void StackSet::add(uint32_t origin, std::span<const FrameId> frames, Amount amount) {
  constexpr size_t kBlockSize = 1 << 16;
  const auto key = [&] {
    return std::pair{origin,
                     std::string_view{reinterpret_cast<const char*>(frames.data()), frames.size_bytes()}};
  };
  if (const auto known = index_.find(key()); known != index_.end()) {
    stacks_[known->second].amount += amount;
    return;
  }
  if (blocks_.empty() || blocks_.back().size() + frames.size() > blocks_.back().capacity())
    blocks_.emplace_back().reserve(std::max(kBlockSize, frames.size()));
  blocks_.back().insert(blocks_.back().end(), frames.begin(), frames.end());
  frames = std::span{blocks_.back()}.last(frames.size());
  index_.emplace(key(), stacks_.size());
  stacks_.push_back({origin, frames, amount});
}

Amount StackSet::total() const {
  Amount sum;
  for (const Stack& stack : stacks_) sum += stack.amount;
  return sum;
}

std::string event_on_any_core(std::string_view event) {
  constexpr std::string_view kCores[] = {"cpu_core/", "cpu_atom/", "cpu_lowpower/",
                                         "armv8_",    "armv9_",    "apple_"};
  const size_t first = event.find('/');
  const size_t last = event.rfind('/');
  if (first == last ||
      std::ranges::none_of(kCores, [&](std::string_view pmu) { return event.starts_with(pmu); }))
    return std::string{event};
  const std::string_view modifiers = event.substr(last + 1);
  return fmt::format("{}{}{}", event.substr(first + 1, last - first - 1),
                     modifiers.empty() || modifiers.starts_with(':') ? "" : ":", modifiers);
}

void merge_kinds_of_core(Stacks& stacks) {
  std::vector<StackSet> merged;
  std::map<std::string, size_t> places;
  for (StackSet& set : stacks.sets) {
    if (set.stacks().empty()) continue;
    const auto [place, is_new] = places.try_emplace(event_on_any_core(set.event), merged.size());
    if (is_new) {
      merged.push_back(std::move(set));
      continue;
    }
    StackSet& sum = merged[place->second];
    sum.event = place->first;
    sum.has_chains |= set.has_chains;
    sum.left_out += set.left_out;
    for (const StackSet::Stack& stack : set.stacks()) sum.add(stack.origin, stack.frames, stack.amount);
  }
  if (!merged.empty()) stacks.sets = std::move(merged);
}

Profile as_profile(const Stacks& stacks, const StackSet& set) {
  Profile profile{stacks.run};
  profile.run.stacks = StackFacts{set.event, set.weight, stacks.are_samples};
  profile.run.has_times = !set.weight.empty();
  profile.run.has_max = false;
  for (FrameId id = 0; id < stacks.frames.size(); ++id) {
    const Frame& frame = stacks.frames[id];
    profile.functions.push_back(
        {frame.name_and_source(), frame.object, {}, frame.in_kernel ? "" : frame.path, frame.address});
  }
  // A sampled stack begins with its command, as flame graphs expect.
  std::map<std::string_view, FunctionId> commands;
  CallTree& tree = profile.threads.emplace_back().tree;
  for (const StackSet::Stack& stack : set.stacks()) {
    NodeId node = CallTree::kRoot;
    if (const std::string& comm = stacks.origins[stack.origin].comm; !comm.empty()) {
      const auto [place, is_new] = commands.try_emplace(comm, profile.functions.size());
      if (is_new) profile.functions.push_back({comm});
      node = tree.child(node, place->second);
    }
    for (size_t i = stack.frames.size(); i-- > 0;) node = tree.child(node, stack.frames[i]);
    tree[node].calls += stack.amount.count;
    tree[node].self_ns += static_cast<int64_t>(stack.amount.weight);
  }
  return profile;
}

std::vector<Profile> as_profiles(const Stacks& stacks) {
  std::vector<Profile> profiles;
  for (const StackSet& set : stacks.sets) {
    if (!set.stacks().empty()) profiles.push_back(as_profile(stacks, set));
  }
  return profiles;
}

Stacks as_stacks(const Profile& profile) {
  const StackFacts facts = profile.run.stacks.value_or(StackFacts{});
  Stacks stacks{profile.run, facts.are_samples};
  StackSet& set = stacks.sets.emplace_back();
  set.event = facts.event;
  set.weight = facts.weight;
  std::vector<FrameId> ids;
  ids.reserve(profile.functions.size());
  for (const Function& function : profile.functions) {
    ids.push_back(stacks.frames.number_of(
        {function.name, function.object, function.path, 0, is_kernel_object(function.object)}));
  }
  for (const ThreadProfile& thread : profile.threads) {
    std::vector<FrameId> frames;
    for (NodeId leaf = 1; leaf < thread.tree.size(); ++leaf) {
      const CallTree::Node& node = thread.tree[leaf];
      if (node.calls == 0) continue;
      frames.clear();
      for (NodeId id = leaf; id != CallTree::kRoot; id = thread.tree[id].parent)
        frames.push_back(ids[thread.tree[id].function]);
      Origin origin;
      if (facts.are_samples && !facts.event.empty() && frames.size() > 1 &&
          stacks.frames[frames.back()].object.empty()) {
        origin.comm = stacks.frames[frames.back()].function;
        frames.pop_back();
      }
      set.add(stacks.origins.number_of(origin), frames,
              {node.calls, set.weight.empty() ? node.calls : static_cast<uint64_t>(node.self_ns)});
    }
  }
  return stacks;
}

}  // namespace sonde
