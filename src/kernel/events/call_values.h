// A kernel function's arguments and result, from the words that ftrace saved and its prototype in BTF.
#pragma once

#include <map>

#include "base/text_buffer.h"
#include "kernel/events/raw_record.h"
#include "model/rows/row.h"
#include "symbols/types/btf.h"

namespace sonde {

class CallValues {
 public:
  // `types` may be null. Where `is_compatible`, values are written as trace-cmd 3.4 writes them.
  CallValues(const Btf* types, std::string_view function, uint32_t long_size, bool is_compatible);

  void write_arguments(TextBuffer& out, RawRecord words) const;
  // Writes nothing for a void function.
  void write_result(TextBuffer& out, uint64_t word) const;

  // These give the same values as columns. Without a prototype there are six arguments of one word each. A
  // structure is a list of its words.
  std::vector<Column> argument_columns() const;
  Column result_column() const { return column_for(result_, "ret"); }
  void add_arguments(Cells& cells, RawRecord words) const;
  void add_result(Cells& cells, std::optional<uint64_t> word) const;

 private:
  struct Slot {
    std::string name;
    TypeKind kind = TypeKind::none;
    uint64_t size = 0;
    bool is_signed = false;
    std::map<uint64_t, std::string> enumerators;
  };

  Slot slot_for(std::string_view name, const Type& type) const;
  Column column_for(const Slot& slot, std::string name) const;
  void add_word(Cells& cells, const Slot& slot, uint64_t word) const;
  bool is_one_word(const Slot& slot) const {
    return slot.kind != TypeKind::structure && slot.kind != TypeKind::union_type && slot.size <= long_size_;
  }
  void write_word(TextBuffer& out, const Slot& slot, uint64_t word) const;

  uint32_t long_size_;
  bool is_compatible_;
  bool has_prototype_ = false;
  bool is_variadic_ = false;
  std::vector<Slot> parameters_;
  Slot result_;
};

}  // namespace sonde
