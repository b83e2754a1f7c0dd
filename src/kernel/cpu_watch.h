// Notices CPUs that go online or offline during a run that has opened an event or a buffer for each CPU.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

namespace sonde {

class CpuWatch {
 public:
  CpuWatch();

  // `done` is what the run does to a CPU, as in "sampled".
  void note_arrivals(std::string_view done, std::vector<std::string>& notes) const;
  // This includes CPUs that have come back, since the kernel does not restart their perf events.
  void note_departures(std::string_view done, const std::vector<int>& cpus,
                       std::vector<std::string>& notes) const;

 private:
  std::map<int, ino_t> inodes_;  // topology_inodes() as the run began.
};

}  // namespace sonde
