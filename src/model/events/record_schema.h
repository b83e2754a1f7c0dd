// What the records of one function, tracepoint or marker hold, and how each value is to be shown.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace sonde {

// One value of a record. A Snapshot (snapshot.h) holds the chunks that the keys refer to.
struct Field {
  enum class Style {
    unknown,
    word,  // A machine word of unknown type.
    integer,
    boolean,
    character,
    enumeration,
    floating,
    pointer,
    pointer_to_text,
    counted_text,  // A pointer to bytes that have a length and no terminator, as a string of Go or Rust.
    text,
    list,  // An array of integers.
    structure,
  };

  std::string name;
  Style style = Style::unknown;
  uint32_t bit_offset = 0;
  uint32_t bits = 64;  // The width of the value, or of each element of a list.
  bool is_signed = false;
  std::optional<uint32_t> word;  // The value's index among the record's words, if it is one of them.
  int64_t key = 0;               // Otherwise, the key of the chunk that holds the value.
  int64_t content_key = 0;       // The key of the chunk that holds a text's or a list's bytes.
  uint32_t limit = 0;            // Content of more bytes than this is cut.
  std::map<int64_t, std::string> enumerators;
  std::vector<Field> members;
};

struct RecordSchema {
  std::string name;
  std::string probe;
  uint32_t predicate = 0;  // The index of the first of the run's probes that selected the site.
  bool is_call = true;
  bool is_syscall = false;
  bool in_kernel = false;  // In the kernel, small negative results and pointers are error codes.
  size_t registers = 0;    // How many of the argument registers a record has.
  std::vector<Field> arguments;
  std::optional<Field> result;  // Nothing for void.
  std::vector<Field> after;     // The values that --show derives from the result.
};

}  // namespace sonde
