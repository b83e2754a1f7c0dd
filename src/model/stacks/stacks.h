// Call stacks with counts: what `callers` gathers, and what `report` makes of samples.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>

#include "model/profile/profile.h"

namespace sonde {

// A file whose counts or weights add up to more is refused, so that no sum of them overflows.
constexpr int64_t kLargestSum = int64_t{1} << 62;

using FrameId = uint32_t;

struct Frame {
  std::string function;  // Empty if it has no name.
  std::string object;
  std::string path;
  uint64_t address = 0;  // Set only if the function has no name.
  bool in_kernel = false;
  bool inlined = false;
  std::string source;  // "file.c:12", where that was asked for.

  std::string name() const;
  std::string name_and_source() const { return source.empty() ? name() : name() + ' ' + source; }
  auto operator<=>(const Frame&) const = default;  // NOLINT(modernize-use-nullptr): it has no 0.
};

// Ends a stack that could not be followed to its thread's beginning.
constexpr std::string_view kTruncatedName = "[truncated]";

// Whether this is what sonde and perf call the kernel or a module.
bool is_kernel_object(std::string_view object);

// Where a stack came from. A member is set only if the report tells stacks apart by it.
struct Origin {
  std::string comm;
  int32_t pid = -1;
  int32_t tid = -1;
  int32_t cpu = -1;
  std::string trace;  // What a tracepoint printed.

  auto operator<=>(const Origin&) const = default;  // NOLINT(modernize-use-nullptr): it has no 0.
};

// Interns values: equal values get the same number, and the numbers count up from zero.
template <typename Value>
class Numbering {
 public:
  uint32_t number_of(Value value) {
    const auto [place, is_new] = numbers_.try_emplace(std::move(value), size());
    if (is_new) values_.push_back(&place->first);
    return place->second;
  }
  const Value& operator[](uint32_t number) const { return *values_[number]; }
  uint32_t size() const { return static_cast<uint32_t>(values_.size()); }

  Numbering() = default;
  Numbering(Numbering&&) noexcept = default;
  Numbering& operator=(Numbering&&) noexcept = default;

 private:
  std::map<Value, uint32_t> numbers_;
  std::vector<const Value*> values_;
};

struct Amount {
  uint64_t count = 0;
  uint64_t weight = 0;

  Amount& operator+=(const Amount& other) {
    count += other.count;
    weight += other.weight;
    return *this;
  }
};

// The distinct stacks of one event.
class StackSet {
 public:
  struct Stack {
    uint32_t origin;
    std::span<const FrameId> frames;  // The innermost first; never empty.
    Amount amount;
  };

  StackSet() = default;
  StackSet(StackSet&&) noexcept = default;
  StackSet& operator=(StackSet&&) noexcept = default;

  void add(uint32_t origin, std::span<const FrameId> frames, Amount amount);
  const std::vector<Stack>& stacks() const { return stacks_; }
  Amount total() const;

  std::string event;
  std::string weight;  // What the weights measure. Empty if they only repeat the counts.
  bool has_chains = true;
  Amount left_out;  // The amount that a filter rejected.

 private:
  std::vector<Stack> stacks_;
  std::deque<std::vector<FrameId>> blocks_;  // The stacks' frames. A block never reallocates.
  absl::flat_hash_map<std::pair<uint32_t, std::string_view>, uint32_t> index_;
};

struct Stacks {
  RunFacts run;
  bool are_samples = false;  // Otherwise each call was counted.
  Numbering<Frame> frames;
  Numbering<Origin> origins;
  std::vector<StackSet> sets;
};

// A hybrid processor has an event for each kind of core. This gives "cycles:u" for "cpu_atom/cycles/u" or
// "cpu_atom/cycles:u/", and any other name as it is.
std::string event_on_any_core(std::string_view event);
// Adds up the sets that differ only in their kind of core.
void merge_kinds_of_core(Stacks& stacks);

// Converts stacks for the outputs that take call trees. Counts become calls, and weights become self times.
Profile as_profile(const Stacks& stacks, const StackSet& set);
// Makes a profile for each event that has stacks.
std::vector<Profile> as_profiles(const Stacks& stacks);
Stacks as_stacks(const Profile& profile);

}  // namespace sonde
