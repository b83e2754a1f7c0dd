// The interface through which `record` writes perf's records, and the facts that a file needs besides them.
#pragma once

#include <linux/perf_event.h>

#include <map>
#include <string>
#include <vector>

#include "base/cursor.h"

namespace sonde {

struct RecordedEvent {
  std::string name;
  perf_event_attr attributes;
  std::vector<uint64_t> ids;
};

struct RecordingFacts {
  std::vector<RecordedEvent> events;
  std::string kernel_build;  // The kernel's build ID.
  // What is needed to decode tracepoints: the files of tracefs by name, and the formats by system.
  std::map<std::string, std::string> tracefs_files;
  std::map<std::string, std::vector<std::string>> formats;
};

// Takes records as the kernel lays them out in a perf ring buffer, in order of time.
class RecordingSink {
 public:
  virtual Result<void> begin(const RecordingFacts& facts) = 0;
  virtual void add(Bytes record) = 0;
  // Writes out the records so far, so that they survive a crash. Returns false once writing has failed.
  virtual bool flush() = 0;
  // `builds` maps each file's path to its build ID.
  virtual Result<void> finish(const std::map<std::string, std::string>& builds) = 0;

 protected:
  ~RecordingSink() = default;
};

}  // namespace sonde
