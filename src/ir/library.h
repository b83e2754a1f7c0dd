// What handlers often need, written in the language itself so that no back end has to know it.
#pragma once

#include "base/result.h"
#include "ir/builder.h"

namespace sonde::ir {

// Returns the low `bits` of a value, sign-extended or zero-extended.
Int extend(Int value, uint32_t bits, bool is_signed);

// Computes std::bit_width() of the value, taken as unsigned.
Int bit_width(Builder& builder, Int value);

// Splits a glob into stars and pieces that match one character each.
std::vector<std::string_view> glob_pieces(std::string_view pattern);

// Returns 1 or 0. *, ? and [] are as in the shell. Fails for more than 63 characters besides stars.
Result<Int> glob_match(Builder& builder, Text text, std::string_view pattern);

}  // namespace sonde::ir
