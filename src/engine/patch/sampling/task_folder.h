// What /proc tells about a process's threads, without stopping them.
#pragma once

#include <sys/types.h>

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "target/process.h"

namespace sonde::patch {

// The system call that a thread is blocked in.
struct BlockedCall {
  int64_t number = -1;  // Negative for a wait outside any call, as in a page fault.
  std::array<uint64_t, 6> arguments{};
  uint64_t sp = 0;
  uint64_t pc = 0;

  bool operator==(const BlockedCall&) const = default;
};

// A process's /proc/PID/task, held open so that it cannot pass to another process that reuses the id.
class TaskFolder {
 public:
  // Fails unless the process has this file mapped and may be examined. `task` is one of its live threads.
  static std::optional<TaskFolder> open(pid_t pid, Task task, const Fd& mapped);

  enum class State { running, blocked, ended, refused };
  State read_state(Task task, BlockedCall& call) const;

  struct Schedule {
    double running_ns;
    double queued_ns;     // Waiting for a CPU.
    uint64_t timeslices;  // How often it has been given a CPU.
  };
  // Returns nothing if the kernel lacks CONFIG_SCHED_INFO.
  std::optional<Schedule> read_schedule(Task task) const;

  // How often the thread has given up its CPU of its own accord.
  std::optional<uint64_t> count_sleeps(Task task) const;

  // How long the thread has run in the kernel, by the kernel's own ticks.
  double kernel_ns(Task task) const;

  // The CPU that the thread is on, or was last.
  std::optional<int> cpu_of(Task task) const;

  // A path that leads to the thread's own folder.
  std::string path_of(Task task) const;

  // Whether the call waits for a child to end, or for the output of one.
  bool awaits_child(Task task, const BlockedCall& call) const;

 private:
  explicit TaskFolder(Fd folder) : folder_(std::move(folder)) {}
  std::vector<std::string_view> read_words(Task task, const char* name, std::span<char> room) const;
  bool is_pipe(Task task, uint64_t descriptor) const;
  bool selects_only_pipes(Task task, const BlockedCall& call) const;
  bool polls_only_pipes(Task task, const BlockedCall& call) const;

  Fd folder_;
};

}  // namespace sonde::patch
