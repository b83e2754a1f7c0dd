// What sonde and its keeper say to each other. Each task gets one outcome.
#pragma once

#include <sys/types.h>

#include <cstdint>

namespace sonde::patch {

// pkill and killall do not take this for sonde's name, so they leave the keeper to clean up.
constexpr char kKeeperName[] = "hook-keeper";

struct KeeperTask {
  enum class Kind : uint32_t {
    examine,      // Finds out whether the process can be joined.
    hook,         // Joins a process that has been examined.
    follow_exec,  // Injects an agent into the next program that the thread runs.
    leave,        // Unhooks every process. The keeper then ends.
  };

  Kind kind;
  pid_t pid = 0;
  pid_t tid = 0;
};

struct KeeperOutcome {
  // If this is false, it answers no task, and tells of a new program that could not be hooked.
  bool is_answer;
  int os_code;
  char failure[500];  // Empty on success.
};

}  // namespace sonde::patch
