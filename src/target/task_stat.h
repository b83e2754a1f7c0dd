// What the file `stat` under /proc says of a process or a thread.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace sonde {

struct CpuTime {
  double user_seconds = 0;
  double system_seconds = 0;
};

// The times are exact to the hundredth of a second.
struct TaskStat {
  struct Strings {
    uint64_t start;
    uint64_t end;
  };

  char state;      // As ps shows it, such as 'S' for asleep.
  uint64_t flags;  // The kernel's PF_ bits.
  CpuTime own_time;
  CpuTime time_of_reaped_children;
  double start_seconds;  // By CLOCK_BOOTTIME.
  int last_cpu;
  // Where these lie in its memory. They are zero for a reader that may not trace it.
  Strings arguments;
  Strings environment;
};

// Returns nothing if the task has gone.
std::optional<TaskStat> read_task_stat(const std::string& folder);

}  // namespace sonde
