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

  // Reads the header and yields a cursor over the records. If the file was not finished, they run to its end.
  Result<Cursor> read(Bytes file);
  // Takes a record that carries part of a pipe's header, and yields false for any other. `rest` is what
  // follows the record, where the tracing data lies.
  Result<bool> take(PerfRecord& record, Cursor& rest);

  // Yields null if the record belongs to no known event.
  const Event* event_of(const PerfRecord& record) const;
  std::optional<uint32_t> index_of(uint64_t id) const;
  std::string name_of(const Event& event) const;
  // Yields an empty string if the file lacks the feature.
  std::string text_of(uint32_t feature) const { return texts.contains(feature) ? texts.at(feature) : ""; }
  // The labels and texts that perf report --header begins with.
  std::vector<std::pair<std::string, std::string>> description() const;

  std::deque<Event> events;
  std::map<std::string, std::string> builds;  // Build IDs, by path.
  std::map<uint32_t, std::string> texts;      // The features that are text, by number.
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
