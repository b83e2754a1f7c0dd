#include "ir/library.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>

namespace sonde::ir {
namespace {

// Returns the length of the pattern's first piece: a character, an escape or a [set].
size_t piece_size(std::string_view pattern) {
  if (pattern.front() == '\\') return std::min<size_t>(2, pattern.size());
  if (pattern.front() != '[') return 1;
  // A ] that comes first is a member of the set, and so is one that is escaped or ends a [:class:].
  const size_t first = pattern.substr(1).find_first_of("!^") == 0 ? 2 : 1;
  for (size_t at = first; at < pattern.size(); ++at) {
    const std::string_view rest = pattern.substr(at);
    const size_t class_end = rest.starts_with("[:") ? rest.find(":]", 2) : std::string_view::npos;
    if (rest[0] == ']' && at != first) return at + 1;
    if (rest[0] == '\\') ++at;
    if (class_end != std::string_view::npos) at += class_end + 1;
  }
  return 1;
}

}  // namespace

Int extend(Int value, uint32_t bits, bool is_signed) {
  if (bits >= 64) return value;
  return is_signed ? apply(Op::shift_right_signed, value << (64 - bits), 64 - bits)
                   : value & static_cast<int64_t>((uint64_t{1} << bits) - 1);
}

// This is a binary search without branches, since the verifier would follow every combination of them.
Int bit_width(Builder& builder, Int value) {
  const Int rest = builder.variable(value);
  Int width = 0;
  for (const int64_t step : {5, 4, 3, 2, 1, 0}) {
    const Int shift = (0 - (rest >> (int64_t{1} << step))) >> 63 << step;
    builder.set(rest, rest >> shift);
    width = width + shift;
  }
  return width + rest;
}

std::vector<std::string_view> glob_pieces(std::string_view pattern) {
  std::vector<std::string_view> pieces;
  for (; !pattern.empty(); pattern.remove_prefix(pieces.back().size()))
    pieces.push_back(pattern.substr(0, piece_size(pattern)));
  return pieces;
}

// The Shift-And algorithm: bit N of the state is set while the text so far matches the first N characters.
Result<Int> glob_match(Builder& builder, Text text, std::string_view pattern) {
  std::array<int64_t, 256> accepts{};
  uint64_t starred = 0;
  uint32_t characters = 0;
  for (const std::string_view spelling : glob_pieces(pattern)) {
    const std::string piece{spelling};
    if (piece == "*") {
      starred |= uint64_t{1} << characters;
      continue;
    }
    if (++characters == 64) return error("a pattern may have at most 63 characters besides stars");
    for (size_t byte = 1; byte < accepts.size(); ++byte) {
      const std::array<char, 2> one{static_cast<char>(byte)};
      if (::fnmatch(piece.c_str(), one.data(), 0) == 0)
        accepts[byte] |= static_cast<int64_t>(uint64_t{1} << characters);
    }
  }
  const Int state = builder.variable(1);
  const Label done = builder.label();
  builder.loop(text.capacity, [&](Int at) {
    const Int byte = builder.byte(text, at);
    builder.branch(byte, Condition::equal, 0, done);
    builder.set(state,
                (state << 1 & builder.table_word(accepts, byte)) | (state & static_cast<int64_t>(starred)));
    builder.branch(state, Condition::equal, 0, done);
  });
  builder.place(done);
  return state >> characters & 1;
}

}  // namespace sonde::ir
