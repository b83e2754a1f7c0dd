// An event's fields as typed columns, named as far as its print format and its kernel's types allow.
#pragma once

#include "kernel/events/event_types.h"
#include "model/rows/row.h"
#include "symbols/types/type.h"

namespace sonde {

class EventColumns {
 public:
  // Yields the enumerators of a type, by its spelling in C; none if it is no enumeration.
  using EnumFinder = std::function<std::vector<Enumerator>(std::string_view spelling)>;

  // Without `gives_names`, every number stays a number.
  EventColumns(const EventType& type, const print::Tables& tables, const EnumFinder& find, bool gives_names);

  const std::vector<Column>& columns() const { return columns_; }
  void fill(RawRecord record, Cells& cells);

 private:
  struct Source {
    enum class Way { number, text, list, enumerator, printed, symbol };

    const RecordField* field = nullptr;
    Way way = Way::number;
    size_t step = 0;  // Of the print format; or of a list, the size of an element.
    absl::flat_hash_map<uint64_t, std::string> names;  // By value: all there are, or those printed so far.
  };

  void add_names(const RecordField& field, const EnumFinder& find);
  void add(Column column, Source source);
  std::string_view name_of(Source& source, RawRecord record);

  const EventType& type_;
  const print::Tables& tables_;
  std::vector<Column> columns_;
  std::vector<Source> sources_;
  TextBuffer text_;
};

}  // namespace sonde
