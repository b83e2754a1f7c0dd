// An event's print format, compiled.
#pragma once

#include "kernel/print/argument_parser.h"
#include "kernel/print/conversion.h"

namespace sonde::print {

class Format {
 public:
  Format(Printing printing, const Tables& tables);

  void write(TextBuffer& out, RawRecord record, const Tables& tables) const;
  // Writes a number as the format does. False if the format does not show it by itself.
  bool write_field(TextBuffer& out, const RecordField& field, RawRecord record, const Tables& tables) const;

  // How the format gives names to a field's values.
  struct Naming {
    enum class Kind { none, flags, symbolic, address };
    Kind kind = Kind::none;
    size_t step = 0;                  // It writes them, and depends on no other field.
    const Argument* table = nullptr;  // Where the field's own value is looked up in one.
  };
  Naming naming_of(const RecordField& field) const;
  void write_names(TextBuffer& out, const RecordField& field, size_t step, RawRecord record,
                   const Tables& tables) const;

 private:
  struct Step {
    Piece piece;
    Argument argument, width, precision;
    bool is_plain_field = false;  // As most are, which lets them take a shorter way.
  };

  std::vector<Step> steps_;
};

// Writes what trace_printk() packed for a format.
void write_packed(TextBuffer& out, std::span<const Piece> format, RawRecord packed, const Tables& tables);

}  // namespace sonde::print
