// What handlers often need, written in the language itself so that no back end has to know it.
#pragma once

#include "base/result.h"
#include "ir/builder.h"

namespace sonde::ir {

// The low `bits` of a value, extended with or without their sign.
Int extend(Int value, uint32_t bits, bool is_signed);

// 0 for 0, and otherwise the number of bits that the unsigned value has.
Int bit_width(Builder& builder, Int value);

// A glob's stars, and its pieces that match one character each.
std::vector<std::string_view> glob_pieces(std::string_view pattern);

// 1 or 0. Takes *, ? and [] as the shell does. Fails for a pattern of more than 63 characters besides stars.
Result<Int> glob_match(Builder& builder, Text text, std::string_view pattern);

// Count, sum, least and greatest of signed samples, in some words of a row. No sample is lost between CPUs.
struct Statistics {
  static constexpr uint32_t kWords = 4;

  int64_t count = 0;
  int64_t sum = 0;
  int64_t least = INT64_MAX;
  int64_t greatest = INT64_MIN;

  static void add_sample(Builder& builder, Row row, uint32_t first_word, Int sample);
  // Takes in the words of one row, or of one CPU's copy of it.
  void merge(std::span<const int64_t, kWords> words);
};

}  // namespace sonde::ir
