// How long a function's calls took, as counts in buckets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace sonde {

// Each power of two is divided into eight buckets, so the middle of a bucket is within 7% of all that it
// holds. With `shift` the number of bits that a duration has beyond its first four, the bucket's number is
// 8 * shift + (duration >> shift). The engines compute that where the call ends.
class Durations {
 public:
  static constexpr uint32_t kBuckets = 488;

  // A bucket that no duration can have is ignored.
  void add(uint64_t bucket, uint64_t calls);
  void add(const Durations& other);
  bool empty() const { return calls_.empty(); }

  // Element N has the calls from power_of_two_start(N) up to power_of_two_start(N + 1).
  std::vector<uint64_t> by_power_of_two() const;

  // The duration that `percent` of the calls do not exceed. There must be a call.
  int64_t percentile_ns(double percent) const;

 private:
  std::map<uint32_t, uint64_t> calls_;
};

inline uint64_t power_of_two_start(size_t index) { return index == 0 ? 0 : uint64_t{1} << (index - 1); }

}  // namespace sonde
