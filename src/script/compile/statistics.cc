#include "script/compile/statistics.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>

#include "ir/library.h"

namespace sonde::script {
namespace {

using ir::Int;
using ir::Op;
using Scale = Histogram::Scale;

// The minimum and maximum are encoded so that the more extreme value is the greater as an unsigned number.
// One atomic operation then updates either, and zero serves as the initial value.
enum Word : uint32_t { kCount, kSum, kLeast, kGreatest, kSquares, kAllWords = kSquares + 3 };

constexpr int64_t kZeroBucket = 64;

// These helpers serve both sides, since operations on constant Ints are computed at once.
Int sign_of(Int value) { return apply(Op::shift_right_signed, value, 63); }
Int signed_as(Int value, Int sign) { return (value ^ sign) - sign; }

// Returns the square as three parts, in units of 1, 2^32 and 2^64, so that sums of them need no carry.
std::array<Int, 3> square_of(Int sample) {
  constexpr int64_t kLow = 0xffffffff;
  const Int magnitude = signed_as(sample, sign_of(sample));
  const Int low = magnitude & kLow;
  const Int high = magnitude >> 32;
  const Int lows = low * low;
  const Int mixed = low * high;
  return {lows & kLow, (lows >> 32) + ((mixed & kLow) << 1), (mixed >> 32 << 1) + high * high};
}

Int linear_bucket(const Histogram& shape, Int sample) {
  return apply(Op::divide_unsigned, sample - shape.start, shape.step) + 1;
}

int64_t value_of_bucket(const Histogram& shape, int64_t bucket) {
  if (shape.scale == Scale::linear)
    return shape.start + std::clamp<int64_t>(bucket - 1, 0, shape.buckets() - 3) * shape.step;
  if (bucket == kZeroBucket) return 0;
  return bucket > kZeroBucket ? int64_t{1} << (bucket - kZeroBucket - 1) : INT64_MIN >> bucket;
}

// Shows two empty buckets on either side of the data, but none across zero or beyond a linear scale.
std::pair<int64_t, int64_t> range_shown(const Histogram& shape, std::span<const int64_t> counts) {
  const auto is_used = [](int64_t count) { return count != 0; };
  const int64_t first = std::ranges::find_if(counts, is_used) - counts.begin();
  const int64_t last = counts.rend() - std::find_if(counts.rbegin(), counts.rend(), is_used) - 1;
  const bool is_linear = shape.scale == Scale::linear;
  const int64_t lowest = is_linear ? 1 : first >= kZeroBucket ? kZeroBucket : 0;
  const int64_t highest = std::ssize(counts) - (is_linear ? 2 : 1);
  return {std::min(first, std::max(first - 2, lowest)), std::max(last, std::min(last + 2, highest))};
}

}  // namespace

std::optional<Extractor> extractor_named(std::string_view name) {
  constexpr std::array<std::string_view, 6> kNames{"@count", "@sum", "@min", "@max", "@avg", "@variance"};
  const auto* found = std::ranges::find(kNames, name);
  return found != kNames.end() ? std::optional{static_cast<Extractor>(found - kNames.begin())} : std::nullopt;
}

uint32_t Histogram::buckets() const {
  if (scale == Scale::none) return 0;
  return scale == Scale::logarithmic ? 2 * kZeroBucket : static_cast<uint32_t>((stop - start) / step + 3);
}

void StatisticsLayout::need(Extractor extractor) {
  has_sum_ |= extractor == Extractor::sum || extractor == Extractor::mean || extractor == Extractor::variance;
  has_least_ |= extractor == Extractor::least;
  has_greatest_ |= extractor == Extractor::greatest;
  has_squares_ |= extractor == Extractor::variance;
}

uint32_t StatisticsLayout::first_bucket() const {
  return has_squares_ ? kAllWords : has_least_ || has_greatest_ ? kSquares : kLeast;
}

void StatisticsLayout::add(std::span<int64_t> row, int64_t sample) const {
  const auto increase = [&](uint64_t word, Int amount) {
    row[word] = ir::compute(Op::add, row[word], amount.constant().value_or(0));
  };
  const auto raise = [&](uint32_t word, int64_t value) {
    if (holds(ir::Condition::above, value, row[word])) row[word] = value;
  };
  increase(kCount, 1);
  increase(kSum, sample);
  if (has_least_) raise(kLeast, sample ^ INT64_MAX);
  if (has_greatest_) raise(kGreatest, sample ^ INT64_MIN);
  for (uint32_t i = 0; has_squares_ && i < 3; ++i) increase(kSquares + i, square_of(sample)[i]);
  if (histogram.scale == Scale::logarithmic) {
    const auto bits = static_cast<uint64_t>(sample);
    increase(first_bucket() +
                 (sample < 0 ? kZeroBucket - std::bit_width(-bits) : kZeroBucket + std::bit_width(bits)),
             1);
  } else if (histogram.scale == Scale::linear) {
    const auto bucket = static_cast<uint64_t>(linear_bucket(histogram, sample).constant().value_or(0));
    increase(
        first_bucket() + (sample < histogram.start ? 0 : std::min<uint64_t>(bucket, histogram.buckets() - 1)),
        1);
  }
}

void StatisticsLayout::write_add(ir::Builder& builder, ir::Row row, uint32_t first_word, Int sample) const {
  if (has_sum_) builder.increase(row, first_word + kSum, sample);
  if (has_least_) builder.raise(row, first_word + kLeast, sample ^ INT64_MAX);
  if (has_greatest_) builder.raise(row, first_word + kGreatest, sample ^ INT64_MIN);
  if (has_squares_) {
    const std::array<Int, 3> square = square_of(sample);
    for (uint32_t i = 0; i < 3; ++i) builder.increase(row, first_word + kSquares + i, square[i]);
  }
  if (histogram.scale == Scale::logarithmic) {
    const Int sign = sign_of(sample);
    builder.increase(row,
                     signed_as(bit_width(builder, signed_as(sample, sign)), sign) +
                         (first_word + first_bucket() + kZeroBucket),
                     1);
  } else if (histogram.scale == Scale::linear) {
    const Int bucket = builder.variable(linear_bucket(histogram, sample));
    builder.when(bucket, ir::Condition::not_below, histogram.buckets(),
                 [&] { builder.set(bucket, histogram.buckets() - 1); });
    builder.when(sample, ir::Condition::less, histogram.start, [&] { builder.set(bucket, 0); });
    builder.increase(row, bucket + (first_word + first_bucket()), 1);
  }
  // The count is raised last, so that a reader on another CPU that finds a count finds the extremes too.
  builder.increase(row, first_word + kCount, 1);
}

void StatisticsLayout::merge(std::span<int64_t> row, std::span<const int64_t> more) const {
  for (uint32_t word = 0; word < words(); ++word) {
    const bool is_extreme = word >= kLeast && word < std::min<uint32_t>(kSquares, first_bucket());
    row[word] = is_extreme ? static_cast<int64_t>(std::max<uint64_t>(row[word], more[word]))
                           : ir::compute(Op::add, row[word], more[word]);
  }
}

int64_t StatisticsLayout::extract(std::span<const int64_t> row, Extractor extractor, int64_t index) const {
  switch (extractor) {
    case Extractor::count: return row[kCount];
    case Extractor::sum: return row[kSum];
    case Extractor::least: return row[kLeast] ^ INT64_MAX;
    case Extractor::greatest: return row[kGreatest] ^ INT64_MIN;
    case Extractor::mean: return ir::compute(Op::divide, row[kSum], row[kCount]);
    case Extractor::bucket: return row[first_bucket() + static_cast<size_t>(index)];
    case Extractor::variance: break;
  }
  using Wide = unsigned __int128;
  if (row[kCount] < 2) return 0;
  Wide squares = 0;
  for (uint32_t i = 0; i < 3; ++i) squares += Wide{static_cast<uint64_t>(row[kSquares + i])} << 32 * i;
  const auto count = static_cast<Wide>(row[kCount]);
  const auto sum_squared = static_cast<Wide>(static_cast<__int128>(row[kSum]) * row[kSum]);
  return static_cast<int64_t>(
      std::min<Wide>((squares - (sum_squared + count - 1) / count) / (count - 1), INT64_MAX));
}

Int StatisticsLayout::write_extract(ir::Builder& builder, ir::Row row, uint32_t first_word,
                                    Extractor extractor) {
  const auto word = [&](Word which) { return builder.load(row, first_word + which); };
  if (extractor == Extractor::least) return word(kLeast) ^ INT64_MAX;
  if (extractor == Extractor::greatest) return word(kGreatest) ^ INT64_MIN;
  if (extractor == Extractor::mean) return word(kSum) / word(kCount);
  return word(extractor == Extractor::sum ? kSum : kCount);
}

std::string StatisticsLayout::histogram_text(std::span<const int64_t> row) const {
  constexpr int64_t kBarWidth = 50;
  const std::span<const int64_t> counts = row.subspan(first_bucket(), histogram.buckets());
  const auto [first, last] = range_shown(histogram, counts);
  const bool is_linear = histogram.scale == Scale::linear;
  const auto label = [&](int64_t bucket) {
    const char* beyond = "";
    if (is_linear && bucket == 0) beyond = "<";
    if (is_linear && bucket + 1 == std::ssize(counts)) beyond = ">";
    return fmt::format("{}{}", beyond, value_of_bucket(histogram, bucket));
  };
  const size_t width = std::max({std::string_view{"value"}.size(), label(first).size(), label(last).size()});
  const int64_t most = std::ranges::max(counts);
  const int64_t unit = std::max<int64_t>((most + kBarWidth - 1) / kBarWidth, 1);
  std::string text = fmt::format("{:>{}} |{:-<{}} count\n", "value", width, "", kBarWidth);
  bool has_skipped = false;
  for (int64_t bucket = first; bucket <= last; ++bucket) {
    if (std::none_of(counts.begin() + std::max(bucket - 2, first),
                     counts.begin() + std::min(bucket + 2, last) + 1, std::identity{})) {
      has_skipped = true;
      continue;
    }
    if (std::exchange(has_skipped, false)) text += fmt::format("{:{}} ~\n", "", width);
    const int64_t count = counts[static_cast<size_t>(bucket)];
    text +=
        fmt::format("{:>{}} |{:<{}} {:>{}}\n", label(bucket), width,
                    std::string(static_cast<size_t>(std::clamp<int64_t>(count / unit, 0, kBarWidth)), '@'),
                    kBarWidth, count, std::to_string(most).size());
  }
  return text + '\n';
}

}  // namespace sonde::script
