// The kinds of event that some kernel had, from their `format` files.
#pragma once

#include <memory>

#include "kernel/print/format.h"
#include "model/stacks/sample.h"

namespace sonde {

struct EventType {
  std::string system;
  std::string name;
  std::vector<RecordField> fields;  // Without those that every event has.
  // Empty if it cannot be compiled, as when it calls a kernel function. write() then lists the fields.
  std::optional<print::Format> format;

  const RecordField* field(std::string_view field_name) const;
  // Writes the record by its print format, without a final line feed.
  void write(TextBuffer& out, RawRecord record, const print::Tables& tables) const;
  // Writes " name=value" for each field.
  void write_fields(TextBuffer& out, RawRecord record, const print::Tables& tables) const;
  EventFields values(RawRecord record) const;
};

// A kernel has thousands of event types, so each format is parsed only when its first event is met.
class EventTypes {
 public:
  print::Tables& tables() { return tables_; }
  const print::Tables& tables() const { return tables_; }

  void add_format(std::string_view system, std::string_view format);
  // These read formats as trace.dat and perf.data store them: a count, then each with its size or name.
  void add_formats(std::string_view system, Cursor& in);
  void add_systems(Cursor& in);
  // Adds the kernel's constant strings, from the lines of printk_formats.
  void add_strings(std::string_view lines);

  // Returns null if no event has this id, or its format is damaged.
  const EventType* find(uint64_t id);

 private:
  struct Entry {
    std::string system;
    std::string format;  // Until it is parsed.
    std::unique_ptr<EventType> type;
  };

  print::Tables tables_;
  absl::flat_hash_map<uint64_t, Entry> entries_;
  size_t printing_room_ = 4 << 20;
};

}  // namespace sonde
