// The aggregate that <<< adds to. It is a row of words, laid out alike in the kernel and in sonde, and all
// zero while it is empty.
#pragma once

#include "ir/builder.h"

namespace sonde::script {

enum class Extractor : uint8_t { count, sum, least, greatest, mean, variance, bucket };

// The name includes its @.
std::optional<Extractor> extractor_named(std::string_view name);

struct Histogram {
  enum class Scale : uint8_t { none, logarithmic, linear };

  Scale scale = Scale::none;
  int64_t start = 0, stop = 0, step = 1;

  uint32_t buckets() const;
  bool operator==(const Histogram&) const = default;
};

// The layout of one global's aggregate, which computes only what the script extracts.
class StatisticsLayout {
 public:
  void need(Extractor extractor);
  uint32_t words() const { return first_bucket() + histogram.buckets(); }

  void add(std::span<int64_t> row, int64_t sample) const;
  void write_add(ir::Builder& builder, ir::Row row, uint32_t first_word, ir::Int sample) const;
  void merge(std::span<int64_t> row, std::span<const int64_t> more) const;

  // Except for the count and the sum, the row must not be empty. Only a bucket takes an index, which must be
  // valid.
  int64_t extract(std::span<const int64_t> row, Extractor extractor, int64_t index = 0) const;
  // Handles the extractors from `count` to `mean`.
  static ir::Int write_extract(ir::Builder& builder, ir::Row row, uint32_t first_word, Extractor extractor);
  std::string histogram_text(std::span<const int64_t> row) const;

  Histogram histogram;

 private:
  uint32_t first_bucket() const;

  bool has_sum_ = false, has_least_ = false, has_greatest_ = false, has_squares_ = false;
};

}  // namespace sonde::script
