// Tells of every file that some processes map as code, however briefly. The kernel writes a perf record for
// each, so the processes never wait for sonde.
#pragma once

#include <map>

#include "capture/dropped_events.h"
#include "engine/perf/sampler.h"
#include "target/code/mapped_code.h"

namespace sonde {

struct CodeLoad {
  pid_t pid;
  std::string process_name;  // Empty unless the process began, or was renamed, while it was watched.
  CodeMapping mapping;
  bool is_executable;
};

class LoadWatcher {
 public:
  // Watches the process from now on, with the threads and children that it goes on to make.
  Result<void> watch_process(pid_t pid);
  Result<void> watch_whole_system();

  struct News {
    std::vector<CodeLoad> loads;
    bool has_gaps = false;  // Some records were lost.
    // These processes were not watched for a moment, after an exec that gave them privilege.
    std::vector<pid_t> rejoined;
  };
  News read();
  void add_notes(std::vector<std::string>& notes) const;

 private:
  struct Process {
    std::string name;
    bool awaits_executable = false;
  };

  Result<void> open(std::vector<pid_t> threads);
  void take(PerfRecord& record, News& news);

  std::unique_ptr<perf::Sampler> sampler_;
  size_t watched_threads_ = 0;
  bool is_whole_system_ = false;
  std::map<pid_t, Process> processes_;
  DroppedEvents dropped_;
};

}  // namespace sonde
