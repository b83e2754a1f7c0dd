// The count, sum, least and greatest of signed samples, in four words of a row. The tests use it to exercise
// the handler language's atomic operations.
#pragma once

#include <algorithm>

#include "ir/builder.h"

namespace sonde::ir {

struct Statistics {
  static constexpr uint32_t kWords = 4;

  int64_t count = 0;
  int64_t sum = 0;
  int64_t least = INT64_MAX;
  int64_t greatest = INT64_MIN;

  // The extremes are encoded so that a row of zeros is empty, and a new extreme is greater as unsigned.
  static void add_sample(Builder& builder, Row row, uint32_t first_word, Int sample) {
    builder.increase(row, first_word, 1);
    builder.increase(row, first_word + 1, sample);
    builder.raise(row, first_word + 2, sample ^ INT64_MAX);
    builder.raise(row, first_word + 3, sample ^ INT64_MIN);
  }

  void merge(std::span<const int64_t, kWords> words) {
    count += words[0];
    sum = compute(Op::add, sum, words[1]);
    least = std::min(least, words[2] ^ INT64_MAX);
    greatest = std::max(greatest, words[3] ^ INT64_MIN);
  }
};

}  // namespace sonde::ir
