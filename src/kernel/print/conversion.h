// The kernel's printf: its format strings, and how each conversion writes its value.
#pragma once

#include <vector>

#include "kernel/events/raw_record.h"
#include "kernel/print/tables.h"

namespace sonde::print {

struct Conversion {
  static constexpr int kWidest = 4096;

  char letter = 0;        // Zero if there is none.
  std::string extension;  // What follows %p.
  uint32_t bits = 32;
  int width = 0;  // Negative to pad on the right.
  int precision = -1;
  bool takes_width = false;  // The width is *, so an earlier argument gives it.
  bool takes_precision = false;
  bool pads_with_zeros = false;
  bool has_prefix = false;
  char sign = 0;  // '+' or ' ', to write before a number that is not negative.

  // Whether it is a %p that writes the memory at its pointer.
  bool reads_memory() const { return letter == 'p' && extension.find_first_of("MmIiUhb") == 0; }
  // Whether it is a %d, %u or %x with nothing that changes its look.
  bool is_plain_number() const {
    return (letter == 'd' || letter == 'u' || letter == 'x') && width == 0 && precision < 0 &&
           !takes_precision && !has_prefix && sign == 0;
  }

  void write_plain_number(TextBuffer& out, uint64_t value) const {
    if (letter == 'd') return out.put_digits(sign_extended(value, bits));
    out.put_digits(low_bits(value, bits), letter == 'x' ? 16 : 10);
  }
  void write_number(TextBuffer& out, uint64_t value, const Tables& tables) const;
  void write_memory(TextBuffer& out, RawRecord memory) const;
  // Applies the precision and the width to the text from `start` on.
  void fit_text(TextBuffer& out, size_t start) const;
};

// A run of literal text, and the conversion that follows it.
struct Piece {
  std::string text;  // Safe for a terminal.
  Conversion conversion;
};

std::vector<Piece> parse_pieces(std::string_view format, const Tables& tables);

// Undoes the backslashes of a C string.
std::string unescaped(std::string_view text);

// write_mask() writes a bitmap as "ff,00000001", and write_bit_list() as "0-3,8".
void write_mask(TextBuffer& out, RawRecord mask, uint32_t long_size);
void write_bit_list(TextBuffer& out, RawRecord mask, uint32_t long_size);
void write_hex(TextBuffer& out, Bytes bytes, std::string_view between);

}  // namespace sonde::print
