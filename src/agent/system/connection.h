#pragma once

#include "agent/process.h"

namespace sonde::agent {

// Owns a file descriptor.
class File {
 public:
  explicit File(long result = -1) : number_(static_cast<int>(result)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { reset(-1); }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }
  void reset(long result) {
    if (number_ >= 0) sys(SYS_close, number_);
    number_ = static_cast<int>(result);
  }

 private:
  int number_;
};

// A conversation with sonde. It connects at the first question. Every question fails if sonde is gone, and
// also if sonde's heartbeat has stood still for a second, so that a stopped sonde does not hold the program
// up.
class Connection {
 public:
  // Sends `file` along if it is open, and leaves any file that comes back in `received`.
  bool ask(Ask what, uint32_t value, const char* name, const File& file, Reply& reply, File& received);

  // Without an open `file`, sonde finds the object by its place.
  bool ask_for_plan(const ObjectPlace& place, const char* name, const File& file, Reply& reply,
                    File& received);

  // Why the latest question failed.
  AgentLoss failure() const { return failure_; }
  InstallFault fault() const {
    if (failure_ == AgentLoss::unanswered) return InstallFault::unanswered;
    return failure_ == AgentLoss::sandboxed ? InstallFault::sandboxed : InstallFault::unreachable;
  }

  // Tells sonde that a plan could not be installed, and waits for no answer.
  void tell_failure(InstallFault fault, const char* name);

 private:
  bool connect();
  bool exchange(const Request& request, const File& file, Reply& reply, File& received);
  bool send(const Request& request, const File& file);
  template <typename... Args>
  long call(long number, Args... args);

  File socket_;
  AgentLoss failure_ = AgentLoss::unreachable;
};

}  // namespace sonde::agent
