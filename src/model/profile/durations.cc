#include "model/profile/durations.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace sonde {
namespace {

uint64_t bucket_start(uint32_t bucket) {
  const uint32_t shift = std::max(bucket / 8, 1U) - 1;
  return uint64_t{bucket - 8 * shift} << shift;
}

}  // namespace

void Durations::add(uint64_t bucket, uint64_t calls) {
  if (bucket < kBuckets && calls != 0) calls_[static_cast<uint32_t>(bucket)] += calls;
}

void Durations::add(const Durations& other) {
  for (const auto& [bucket, calls] : other.calls_) add(bucket, calls);
}

std::vector<uint64_t> Durations::by_power_of_two() const {
  std::vector<uint64_t> sums;
  for (const auto& [bucket, calls] : calls_) {
    sums.resize(std::bit_width(bucket_start(bucket)) + 1);
    sums.back() += calls;
  }
  return sums;
}

int64_t Durations::percentile_ns(double percent) const {
  double all = 0;
  for (const auto& [bucket, calls] : calls_) all += static_cast<double>(calls);
  double wanted = std::ceil(all * percent / 100);
  uint32_t found = 0;
  for (const auto& [bucket, calls] : calls_) {
    found = bucket;
    wanted -= static_cast<double>(calls);
    if (wanted <= 0) break;
  }
  const uint64_t start = bucket_start(found);
  return static_cast<int64_t>(start + (bucket_start(found + 1) - start) / 2);
}

}  // namespace sonde
