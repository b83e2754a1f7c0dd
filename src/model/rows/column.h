#pragma once

#include <cstdint>
#include <string>

namespace sonde {

enum class ColumnType : uint8_t {
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  boolean,
  real,
  text,
  enumerator,  // Text, from a small set of names.
};

struct Column {
  enum class Form : uint8_t {
    single,
    list,
    map,  // A list of texts, in which each key is followed by its value.
  };

  std::string name;
  ColumnType type = ColumnType::text;
  Form form = Form::single;

  bool operator==(const Column&) const = default;
};

// The narrowest type that holds an integer of this width and sign.
inline ColumnType integer_column(uint64_t bits, bool is_signed) {
  const int rank = bits <= 8 ? 0 : bits <= 16 ? 1 : bits <= 32 ? 2 : 3;
  return static_cast<ColumnType>(rank + (is_signed ? 0 : 4));
}

inline bool is_textual(ColumnType type) { return type >= ColumnType::text; }
inline bool is_signed_integer(ColumnType type) { return type <= ColumnType::int64; }

}  // namespace sonde
