// A set of small numbers, a bit for each, that threads and signal handlers share without a lock.
#pragma once

#include <atomic>
#include <cstdint>

namespace sonde::agent {

class IndexSet {
 public:
  static constexpr uint32_t kNone = ~uint32_t{0};

  explicit IndexSet(uint64_t* words) : words_(words) {}

  void add(uint32_t index) const { word(index / 64).fetch_or(uint64_t{1} << index % 64); }

  // Removes and returns a member that `is_wanted` accepts, or kNone. All members are below `limit`. A member
  // is out of the set while it is tested. Otherwise another thread could take it, use it and put it back in
  // the meantime, and the answer would be stale.
  template <typename Predicate>
  uint32_t take(uint32_t limit, Predicate is_wanted) const {
    for (uint32_t first = 0; first < limit; first += 64) {
      for (uint64_t bits = word(first / 64).load(); bits != 0; bits &= bits - 1) {
        const uint32_t index = first + __builtin_ctzll(bits);
        const uint64_t bit = bits & -bits;
        if ((word(first / 64).fetch_and(~bit) & bit) == 0) continue;
        if (is_wanted(index)) return index;
        add(index);
      }
    }
    return kNone;
  }

 private:
  std::atomic_ref<uint64_t> word(uint32_t number) const { return std::atomic_ref{words_[number]}; }

  uint64_t* words_;
};

}  // namespace sonde::agent
