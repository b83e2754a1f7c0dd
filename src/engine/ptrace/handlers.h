// Runs the handlers of system calls in the interpreter, on a thread that is stopped.
#pragma once

#include <sys/user.h>

#include <array>

#include "ir/records/syscall_capture.h"

namespace sonde::ptrace {

struct Tracee {
  pid_t pid = 0;
  pid_t tid = 0;
  // The next fields describe the system call in progress.
  uint64_t number = 0;
  bool is_at_start = false;
  std::array<uint64_t, 6> arguments{};
  uint64_t stack_pointer = 0;
  bool has_stopped_before_filters = false;
  std::optional<user_regs_struct> own_registers;  // The thread's own, if sonde has changed the call.
  std::array<int64_t, ir::SyscallPlatform::kThreadWords> row{};
  Fd name_file;
  std::array<char, ir::kNameCapacity> name{};

  bool awaits_end() const { return row[ir::SyscallPlatform::kPlan] != 0; }
};

class Handlers {
 public:
  using Send = std::function<void(std::span<const int64_t>)>;

  static Result<Handlers> create(const ir::SyscallSelection& selection);

  // Runs the handler of the call's start, or with a `result`, of its end.
  void run(Tracee& tracee, std::optional<int64_t> result, int64_t* tallies, const Send& send);
  // Sends the record of a signal, which has its `info`, or of the thread's end.
  void send_notice(Tracee& tracee, ir::record::Kind kind, int64_t detail, std::string_view info,
                   const Send& send);

 private:
  ir::RecordOptions options_;
  std::vector<ir::Program> at_start_;
  std::vector<ir::Program> at_end_;
  std::vector<int64_t> frame_;
  std::vector<int64_t> event_buffer_;
};

}  // namespace sonde::ptrace
