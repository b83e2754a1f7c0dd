// When a process gains or changes privilege by an exec, or runs a file that it may not read, the kernel takes
// its perf events away, even root's. They read as if the process had ended, and its children inherit none.
//
// The records of tasks give this away: the exec is followed by an exit, with no code mapped in between. sonde
// then opens new events on the process, if it may. Whatever was missed is told in a note.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "kernel/perf/perf_records.h"

namespace sonde {

class DroppedEvents {
 public:
  static constexpr std::string_view kCause =
      "the kernel drops perf events when it runs a program that is setuid or setgid, has file capabilities "
      "or is unreadable";

  struct Drop {
    pid_t pid;
    std::string program;
  };
  // Takes every record, in time order. Yields a drop for an exit that is only the end of a process's events.
  std::optional<Drop> take(PerfRecord record);

  // Names a process that waits at its first instruction, and so misses nothing if it is joined now. Zero
  // means none.
  void set_waiting(pid_t pid) { waiting_ = pid; }

  // `open_on` opens events on a thread, and is false if it cannot. Yields the processes that were joined.
  std::vector<pid_t> rejoin(const Drop& drop, bool with_children, const std::function<bool(pid_t)>& open_on);

  // `verb` is such as "counted".
  void add_notes(std::string_view verb, std::vector<std::string>& notes) const;

 private:
  std::map<pid_t, std::string> in_exec_;  // The new program's name, for each process that is in an exec.
  pid_t waiting_ = 0;
  size_t joined_threads_ = 0;
  std::set<std::string> joined_late_;
  std::set<std::string> left_out_;
};

}  // namespace sonde
