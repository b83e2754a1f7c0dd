// What a perf.data file says of its events and its machine, in sections or, in a pipe, in records.
#pragma once

#include "kernel/events/event_printer.h"
#include "kernel/perf/perf_records.h"

namespace sonde::perf_data {

class Header {
 public:
  struct Event {
    perf_event_attr attributes;
    uint32_t index;
    std::string name;  // Empty if the file gives none.
  };

  // Yields the records. In a file that was not finished, they go on to its end.
  Result<Cursor> read(Bytes file);
  // Of a pipe. `rest` is what follows the record, which it may need. False for any other kind of record.
  Result<bool> take(PerfRecord& record, Cursor& rest);

  // Null if there is none.
  const Event* event_of(const PerfRecord& record) const;
  std::optional<uint32_t> index_of(uint64_t id) const;
  std::string name_of(const Event& event) const;
  // Empty if the file lacks the feature.
  std::string text_of(uint32_t feature) const { return texts.contains(feature) ? texts.at(feature) : ""; }
  // As perf report --header begins.
  std::vector<std::pair<std::string, std::string>> description() const;

  std::deque<Event> events;
  std::map<std::string, std::string> builds;  // By path.
  std::map<uint32_t, std::string> texts;      // By feature.
  std::vector<std::string> command;
  std::unique_ptr<EventPrinter> tracepoints;
  bool is_pipe = false;
  bool is_unfinished = false;

 private:
  Result<void> add_event(Cursor attributes, Cursor ids);
  Result<void> read_feature(uint32_t feature, Cursor in);
  void read_build(PerfRecord& record);
  void read_descriptions(Cursor& in);
  Result<void> read_tracing_data(Cursor& in);

  absl::flat_hash_map<uint64_t, uint32_t> by_id_;
  size_t id_count_ = 0;
};

}  // namespace sonde::perf_data
