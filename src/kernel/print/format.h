// The kernel logs an event as a binary record, and says how to print it in a piece of C: a printf format, and
// expressions over the record's fields. A trace has millions of records, and its formats may be damaged. So
// each format is compiled once, into a step for each conversion. A step holds the literal text before the
// conversion and the expression tree of its argument, and checks every read against the record's size.
#pragma once

#include "kernel/print/argument_parser.h"
#include "kernel/print/conversion.h"

namespace sonde::print {

class Format {
 public:
  Format(ParsedFormat printing, const Tables& tables);

  void write(TextBuffer& out, RawRecord record, const Tables& tables) const;
  // Writes one field as the format does. Returns false if the format does not print that field by itself.
  bool write_field(TextBuffer& out, const RecordField& field, RawRecord record, const Tables& tables) const;

  // How the format gives names to a field's values.
  struct Naming {
    enum class Kind { none, flags, symbolic, address };
    Kind kind = Kind::none;
    size_t step = 0;  // The step that writes the names. It reads no other field.
    // The __print_symbolic table, if the field's own value is looked up in it.
    const Argument* table = nullptr;
  };
  Naming naming_of(const RecordField& field) const;
  void write_names(TextBuffer& out, const RecordField& field, size_t step, RawRecord record,
                   const Tables& tables) const;

 private:
  struct Step {
    Piece piece;
    Argument argument, width, precision;
    bool is_plain_field = false;  // The step just prints a number from the record, which has a fast path.
  };

  std::vector<Step> steps_;
};

// Writes a trace_printk() message, from its format and the arguments that the kernel packed in binary.
void write_packed(TextBuffer& out, std::span<const Piece> format, RawRecord packed, const Tables& tables);

}  // namespace sonde::print
