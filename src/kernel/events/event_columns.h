// An event's fields as typed columns, with values named by the print format or the kernel's types.
#pragma once

#include "kernel/events/event_types.h"
#include "model/rows/row.h"
#include "symbols/types/type.h"

namespace sonde {

class EventColumns {
 public:
  // Returns the enumerators of a type, by its spelling in C. There are none if it is not an enumeration.
  using EnumFinder = std::function<std::vector<Enumerator>(std::string_view spelling)>;

  // Without `gives_names`, every number stays a number.
  EventColumns(const EventType& type, const print::Tables& tables, const EnumFinder& find, bool gives_names);

  const std::vector<Column>& columns() const { return columns_; }
  void fill(RawRecord record, Cells& cells);

 private:
  struct Source {
    enum class Method { number, text, list, enumerator, printed, symbol };

    const RecordField* field = nullptr;
    Method method = Method::number;
    size_t step = 0;  // The print format's step that names the value, or a list's element size.
    absl::flat_hash_map<uint64_t, std::string> names;  // All names by value, or a cache of printed ones.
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
