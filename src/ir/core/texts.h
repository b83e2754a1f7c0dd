// Operations on the handler language's texts, a word at a time. Sizes are in words unless they say otherwise.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace sonde::ir::texts {

// The number of bytes before the word's first zero byte, or 8 if it has none.
inline uint64_t length_in(int64_t word) {
  constexpr uint64_t kOnes = 0x0101010101010101;
  const auto bits = static_cast<uint64_t>(word);
  return static_cast<uint64_t>(std::countr_zero((bits - kOnes) & ~bits & kOnes << 7)) / 8;
}

inline bool is_last(int64_t word) { return length_in(word) < 8; }

// Clears all but the first bytes of a word, of which there are fewer than 8.
inline int64_t first_bytes(int64_t word, uint64_t count) { return word & ((int64_t{1} << 8 * count) - 1); }

// Returns the length in bytes.
inline uint64_t length_of(const int64_t* text, uint64_t size) {
  uint64_t at = 0;
  while (at + 1 < size && !is_last(text[at])) ++at;
  return 8 * at + std::min<uint64_t>(length_in(text[at]), 7);
}

// Ends the text after at most `length` bytes, and pads it.
inline void cut(int64_t* text, uint64_t size, uint64_t length) {
  length = std::min(length, 8 * size - 1);
  text[length / 8] = first_bytes(text[length / 8], length % 8);
  for (uint64_t at = length / 8 + 1; at < size; ++at) text[at] = 0;
}

// Makes a text of words that `next` yields. It is not called beyond the one that holds the terminator.
template <typename Next>
void fill(int64_t* text, uint64_t size, Next next) {
  uint64_t at = 0;
  for (text[0] = next(at); at + 1 < size && !is_last(text[at]); text[at] = next(at)) ++at;
  cut(text, size, 8 * at + length_in(text[at]));
}

inline void copy(int64_t* to, uint64_t size, const int64_t* from) {
  fill(to, size, [&](uint64_t at) { return from[at]; });
}

// Copies at most `most` bytes to a place that is `start` bytes into `to`, where the text then ends.
inline void copy_bytes(int64_t* to, uint64_t size, uint64_t start, const char* from, uint64_t most) {
  char* bytes = reinterpret_cast<char*>(to);
  uint64_t end = start;
  for (; end - start < most && end + 1 < 8 * size && from[end - start] != '\0'; ++end)
    bytes[end] = from[end - start];
  cut(to, size, end);
}

inline void append(int64_t* to, uint64_t size, const int64_t* from) {
  copy_bytes(to, size, length_of(to, size), reinterpret_cast<const char*>(from), UINT64_MAX);
}

inline void slice(int64_t* to, uint64_t size, const int64_t* from, uint64_t start, uint64_t most) {
  copy_bytes(to, size, 0, reinterpret_cast<const char*>(from) + std::min(start, 8 * size - 1), most);
}

inline int64_t compare(const int64_t* a, const int64_t* b) {
  for (; *a == *b; ++a, ++b) {
    if (is_last(*a)) return 0;
  }
  return __builtin_bswap64(static_cast<uint64_t>(*a)) < __builtin_bswap64(static_cast<uint64_t>(*b)) ? -1 : 1;
}

}  // namespace sonde::ir::texts
