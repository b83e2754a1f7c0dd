// The records that perf events yield, in a ring or in a file.
#pragma once

#include <linux/perf_event.h>

#include <optional>
#include <string>

#include "base/cursor.h"
#include "port/unwind.h"

namespace sonde {

struct PerfRecord {
  uint32_t type;
  uint16_t misc;
  Cursor body;

  bool in_kernel() const { return (misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL; }
};

// Takes the next record. An impossible size makes the cursor fail.
PerfRecord next_record(Cursor& in);

// The task, time and CPU of a record: perf's sample_id. A sample has them near its start, and any other
// record at its end.
struct PerfStamp {
  int32_t pid = -1;
  int32_t tid = -1;
  uint64_t time = 0;
  uint64_t id = 0;
  int32_t cpu = -1;
};

struct PerfSample : PerfStamp {
  uint64_t ip = 0;
  uint64_t period = 0;
  Cursor readings{{}, ""};  // The counters' values, laid out by read_format.
  Cursor chain{{}, ""};
  Bytes raw;
  std::optional<unwind::State> user_registers;  // They are read as this machine's.
  std::optional<unwind::Registers> general_registers;
  Bytes user_stack;
};

// A damaged sample makes the cursor fail.
PerfSample read_sample(Cursor& body, const perf_event_attr& attributes);
PerfStamp read_stamp(const PerfRecord& record, const perf_event_attr& attributes);

// Builds a record in this machine's byte order.
class PerfRecordWriter {
 public:
  PerfRecordWriter(std::string& out, uint32_t type, uint16_t misc);
  PerfRecordWriter(const PerfRecordWriter&) = delete;
  PerfRecordWriter& operator=(const PerfRecordWriter&) = delete;
  ~PerfRecordWriter();

  template <typename... Values>
  void put(const Values&... values) {
    (out_.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
  }
  void put_bytes(Bytes bytes) { out_ += as_text(bytes); }
  // The text is terminated, and padded to a word.
  void put_text(std::string_view text);
  void put_stamp(const PerfStamp& stamp, uint64_t sample_type);

 private:
  std::string& out_;
  size_t start_;
};

}  // namespace sonde
