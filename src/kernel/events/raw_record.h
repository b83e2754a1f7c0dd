// A tracepoint's record and its fields, as any machine may have written them.
#pragma once

#include <algorithm>
#include <string>

#include "base/cursor.h"

namespace sonde {

struct RecordField {
  std::string name;
  uint32_t offset = 0;
  uint32_t size = 0;  // Zero for an array that fills the rest of the record.
  uint32_t element_size = 1;
  bool is_signed = false;
  bool is_array = false;
  bool is_text = false;
  bool is_dynamic = false;   // __data_loc or __rel_loc: the field holds its elements' offset and length.
  bool is_relative = false;  // __rel_loc: that offset counts from the end of the field.
  bool is_long = false;
  bool is_pointer = false;
  std::string type;  // As C spells it.
};

inline int64_t sign_extended(uint64_t value, uint32_t bits) {
  const uint32_t unused = bits > 0 && bits < 64 ? 64 - bits : 0;
  return static_cast<int64_t>(value << unused) >> unused;
}

inline uint64_t low_bits(uint64_t value, uint32_t bits) {
  return bits < 64 ? value & ((uint64_t{1} << bits) - 1) : value;
}

// A checked view of a record. Whatever lies beyond its end reads as zero or empty.
struct RawRecord {
  Bytes bytes;
  bool big_endian = false;

  bool holds(uint64_t offset, uint64_t size) const {
    return offset <= bytes.size() && size <= bytes.size() - offset;
  }

  [[gnu::always_inline]] uint64_t number(uint64_t offset, uint32_t size) const {
    if (!holds(offset, size)) return 0;
    switch (size) {
      case 1: return bytes[offset];
      case 2: return big_endian ? __builtin_bswap16(load<uint16_t>(offset)) : load<uint16_t>(offset);
      case 4: return big_endian ? __builtin_bswap32(load<uint32_t>(offset)) : load<uint32_t>(offset);
      case 8: return big_endian ? __builtin_bswap64(load<uint64_t>(offset)) : load<uint64_t>(offset);
      default: return 0;
    }
  }
  uint64_t number(const RecordField& field) const { return number(field.offset, field.size); }

  RawRecord part(uint64_t offset, uint64_t size = UINT64_MAX) const {
    const Bytes rest = bytes.subspan(std::min<uint64_t>(offset, bytes.size()));
    return {rest.first(std::min<uint64_t>(size, rest.size())), big_endian};
  }

  RawRecord elements(const RecordField& field) const {
    if (!field.is_dynamic) return field.size == 0 ? part(field.offset) : part(field.offset, field.size);
    const uint64_t place = number(field);
    const uint64_t start = (place & 0xffff) + (field.is_relative ? field.offset + field.size : 0);
    // Before Linux 2.6.32 a string's place came without its length.
    return field.size == 2 ? part(start) : part(start, place >> 16);
  }

  std::string_view text() const { return as_text(bytes).substr(0, as_text(bytes).find('\0')); }

 private:
  template <typename Word>
  Word load(uint64_t offset) const {
    Word word;
    std::memcpy(&word, bytes.data() + offset, sizeof word);
    return word;
  }
};

}  // namespace sonde
