// Learns which pages are worth copying from the stacks whose two ends are too little, or far too much.
//
// Stacks are told apart by where their stack pointer is, to 16 KiB. Whatever pages the unwinder has needed
// for one sample there are likely to be what it needs for the next. A wrong guess can only truncate a stack,
// and is then put right: the pages themselves are always copied at the moment of the sample.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>
#include <set>
#include <span>
#include <vector>

namespace sonde::perf {

class UsefulPages {
 public:
  static constexpr int kKeyShift = 14;
  static constexpr size_t kMostRanges = 32;

  // All of a stack's ranges together hold at most `most_pages`.
  explicit UsefulPages(size_t most_pages) : most_pages_(most_pages) {}

  struct Range {
    uint64_t start;
    uint64_t end;
    bool operator==(const Range&) const = default;
  };

  struct Outcome {
    uint64_t stack_pointer;
    uint64_t top;                     // The stack's top, or zero if that is not known.
    size_t copied_pages;              // How many pages the handler copied.
    std::span<const uint64_t> pages;  // The pages that the unwinder read.
    std::optional<uint64_t> wanted;   // An address that the unwinder needed and lacked.
  };

  // Yields what to copy from now on for this stack pointer, if that has changed.
  std::optional<std::vector<Range>> learn(const Outcome& outcome);

  std::vector<uint64_t> keys() const;
  size_t size() const { return stacks_.size(); }
  void clear() { stacks_.clear(); }

 private:
  struct Stack {
    std::set<uint64_t> needed;  // The addresses of pages.
    bool has_guesses = false;
    std::vector<Range> ranges;
  };

  std::vector<Range> within_limits(std::vector<Range> ranges) const;

  size_t most_pages_;
  absl::flat_hash_map<uint64_t, Stack> stacks_;
};

}  // namespace sonde::perf
