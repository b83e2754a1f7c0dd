// A live trace's events as rows.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>

#include "model/events/event.h"
#include "model/events/record_schema.h"
#include "model/rows/row.h"

namespace sonde {

// The events' Values must have been made to keep their types.
class EventRows final : public EventSink {
 public:
  struct Extras {
    bool paths = false;
    bool stacks = false;
  };

  // `unix_offset_ns` is added to a monotonic time to give a Unix time.
  EventRows(RowSink& sink, int64_t unix_offset_ns, Extras extras)
      : sink_(sink), offset_(unix_offset_ns), extras_(extras) {}

  void end(const Event& event) override;
  void lose(uint64_t events, int64_t time_ns) override;
  bool has_enough() const override { return sink_.failed(); }

 private:
  const RowType& type_of(const Event& event);
  void add_fields(const Event& event, std::span<const Column> columns);
  void add_extras(const Event& event);

  RowSink& sink_;
  int64_t offset_;
  Extras extras_;
  std::deque<RowType> types_;
  absl::flat_hash_map<std::pair<const RecordSchema*, Event::Kind>, const RowType*> by_schema_;
  Cells cells_;
};

}  // namespace sonde
