#include "engine/perf/useful_pages.h"

#include <algorithm>
#include <utility>

#include "port/machine.h"
#include "symbols/unwind/stack_copy.h"

namespace sonde::perf {
namespace {

// Frames smaller than this are copied whole, since they come and go too quickly to learn.
constexpr uint64_t kSmallestGap = 8 * port::kPageSize;

uint64_t page_of(uint64_t address) { return address & -port::kPageSize; }

size_t pages_in(std::span<const UsefulPages::Range> ranges) {
  size_t pages = 0;
  for (const auto& [start, end] : ranges) pages += (end - start) / port::kPageSize;
  return pages;
}

std::vector<UsefulPages::Range> joined(std::span<const UsefulPages::Range> sorted, uint64_t gap) {
  std::vector<UsefulPages::Range> ranges;
  for (const UsefulPages::Range& range : sorted) {
    if (!ranges.empty() && range.start <= ranges.back().end + gap)
      ranges.back().end = std::max(ranges.back().end, range.end);
    else
      ranges.push_back(range);
  }
  return ranges;
}

}  // namespace

std::vector<UsefulPages::Range> UsefulPages::within_limits(std::vector<Range> ranges) const {
  std::ranges::sort(ranges, {}, &Range::start);
  std::vector<Range> chosen = joined(ranges, kSmallestGap);
  if (pages_in(chosen) > most_pages_) chosen = joined(ranges, 0);
  chosen.resize(std::min(chosen.size(), kMostRanges));
  // The outermost frames are the ones to go without.
  uint64_t room = most_pages_ * port::kPageSize;
  for (auto& [start, end] : chosen) {
    end = start + std::min(end - start, room);
    room -= end - start;
  }
  std::erase_if(chosen, [](const Range& range) { return range.start == range.end; });
  return chosen;
}

std::optional<std::vector<UsefulPages::Range>> UsefulPages::learn(const Outcome& outcome) {
  constexpr size_t kTolerableWaste = kSmallestGap / port::kPageSize;
  const uint64_t key = outcome.stack_pointer >> kKeyShift;
  const bool is_known = stacks_.contains(key);
  if (!is_known && !outcome.wanted && outcome.copied_pages <= outcome.pages.size() + kTolerableWaste)
    return std::nullopt;

  Stack& stack = stacks_[key];
  // A stack that has needed more pages than can be copied has changed its shape. It is learnt afresh.
  if (outcome.wanted && stack.needed.size() > most_pages_) stack.needed.clear();
  const size_t known_pages = stack.needed.size();
  stack.needed.insert(outcome.pages.begin(), outcome.pages.end());
  if (outcome.wanted) stack.needed.insert(page_of(*outcome.wanted));
  const bool had_guesses = std::exchange(stack.has_guesses, outcome.wanted.has_value());
  if (is_known && stack.needed.size() == known_pages && had_guesses == stack.has_guesses) return std::nullopt;

  const uint64_t top = outcome.top != 0 ? page_of(outcome.top) + port::kPageSize : UINT64_MAX;
  std::vector<Range> ranges{{key << kKeyShift, page_of(outcome.stack_pointer) + port::kPageSize}};
  for (const uint64_t page : stack.needed)
    ranges.push_back({page - port::kPageSize, page + 2 * port::kPageSize});
  if (outcome.wanted) {
    // The frames beyond the one that was missed lie somewhere above it, and the outermost beneath the top.
    const uint64_t guess = most_pages_ / 4 * port::kPageSize;
    const uint64_t missed = page_of(*outcome.wanted);
    ranges.push_back({missed, missed < top ? std::min(missed + guess, top) : missed + guess});
    if (outcome.top != 0 && missed + guess < top) ranges.push_back({top - guess, top});
  }
  std::erase_if(ranges, [](const Range& range) { return range.start >= range.end; });
  ranges = within_limits(std::move(ranges));
  if (!is_known && !outcome.wanted && outcome.copied_pages <= pages_in(ranges) + kTolerableWaste) {
    stacks_.erase(key);
    return std::nullopt;
  }
  if (ranges == stack.ranges) return std::nullopt;
  return stack.ranges = std::move(ranges);
}

std::vector<uint64_t> UsefulPages::keys() const {
  std::vector<uint64_t> keys;
  keys.reserve(stacks_.size());
  for (const auto& [key, stack] : stacks_) keys.push_back(key);
  return keys;
}

}  // namespace sonde::perf
