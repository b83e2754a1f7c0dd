// The seccomp filters of a process that an agent is to be injected into.
//
// A filter may kill the process for a system call that the program never makes. So the keeper's calls and
// the agent's are first tried on copies of the filters, and a process whose filters cannot be read is
// refused.
#pragma once

#include <linux/filter.h>

#include "target/control/traced_thread.h"

namespace sonde::patch {

class SandboxCopy {
 public:
  explicit SandboxCopy(pid_t pid) : pid_(pid) {}

  // Whether the thread has filters that only add() can read. It fails for those that cannot be read at all.
  // This does not stop the thread.
  Result<bool> must_read(pid_t tid);
  // Copies the filters of a stopped thread, if it has any.
  Result<void> add(const TracedThread& thread);
  // Fails if the thread has more filters than any had when they were read.
  Result<void> check_unchanged(pid_t tid) const;

  bool allows(long number, const std::array<long, 6>& arguments, uint64_t from) const;
  std::string text() const;

 private:
  struct Status {
    uint64_t mode;
    uint64_t filters;
  };
  Status status_of(pid_t tid) const;
  void add_filter(std::vector<sock_filter> filter);

  pid_t pid_;
  uint64_t most_filters_ = 0;
  std::vector<std::vector<sock_filter>> filters_;
};

}  // namespace sonde::patch
