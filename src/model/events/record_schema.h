// What the records of one function, tracepoint or marker hold, and how each value is to be shown.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace sonde {

struct Field {
  enum class Style {
    unknown,
    word,  // Of no known type.
    integer,
    boolean,
    character,
    enumeration,
    floating,
    pointer,
    pointer_to_text,
    text,
    list,  // Of integers.
    structure,
  };

  std::string name;
  Style style = Style::unknown;
  uint32_t bit_offset = 0;
  uint32_t bits = 64;  // Of it, or of each element.
  bool is_signed = false;
  std::optional<uint32_t> word;  // Among the record's own values; otherwise it is the chunk `key`.
  int64_t key = 0;
  int64_t content_key = 0;  // The chunk of a text's or a list's bytes,
  uint32_t limit = 0;       // which are cut if there are more than these.
  std::map<int64_t, std::string> enumerators;
  std::vector<Field> members;
};

struct RecordSchema {
  std::string name;
  std::string probe;
  uint32_t predicate = 0;  // The first of the run's probes that selected it.
  bool is_call = true;
  bool is_syscall = false;
  bool in_kernel = false;  // Where small negative results and pointers are error codes.
  size_t registers = 0;    // How many of the argument registers a record has.
  std::vector<Field> arguments;
  std::optional<Field> result;  // Nothing for void.
  std::vector<Field> after;     // What --show adds of the result.
};

}  // namespace sonde
