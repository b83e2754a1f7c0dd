// Launching a command, and waiting for it or for the user to end the run.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>
#include <termios.h>

#include <csignal>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "target/identity.h"
#include "target/process.h"

namespace sonde {

// The file that a shell would run for this word. Its error, like Child's, has a shell's exit status.
Result<std::string> find_command(const std::string& word);

// Catches Ctrl-C, SIGTERM and SIGHUP as events while it lives, and sits out the signals that are meant
// for the command and reach sonde by sharing its process group. It also readies sonde to look after a
// target: a closed pipe or a file size limit becomes an error to report, and more files may be open.
class StopSignals {
 public:
  static Result<StopSignals> catch_them();
  StopSignals(StopSignals&&) = default;
  ~StopSignals();

  // Readable once one has arrived.
  int descriptor() const { return signals_.get(); }
  bool arrived();

  // In a new child: puts back what sonde was started with.
  void restore_for_command() const;

 private:
  StopSignals() = default;

  Fd signals_;
  sigset_t original_{};
  std::vector<std::pair<int, sighandler_t>> original_handlers_;
  rlimit original_files_{};
};

struct Launch {
  std::string path;
  std::vector<std::string> arguments;
  std::vector<std::string> extra_environment;  // Put after our own.
  int inherited_file = -1;                     // One close-on-exec descriptor to leave open.
  bool keep_output = false;                    // sonde has something of its own for standard output.
  bool will_repeat = false;                    // A later command needs the streams too.
  bool lets_sonde_trace = false;  // Where only a process's ancestors may, sonde's children may too.
  std::optional<Identity> identity;
  // In the new process, just before it runs the command. Yields zero or an errno.
  std::function<int()> last_step;
  // Called while the new process waits to run the command, which a failure keeps it from.
  std::function<Result<void>(pid_t)> before_exec;
  // Called while a command that is setuid or setgid, or has file capabilities, waits at its first
  // instruction. Holding it there takes CAP_SYS_PTRACE, without which this is not called.
  std::function<void(pid_t)> after_privileged_exec;
};

// The command gets sonde's own streams, limits and signal settings, and outlives sonde.
class Child {
 public:
  static Result<Child> start(const Launch& launch, const StopSignals& signals);

  pid_t pid() const { return pid_; }
  // Readable once it has ended.
  int descriptor() const { return watch_.get(); }

  struct Ending {
    int status;  // As a shell gives it: 128 plus the signal for one that was killed.
    int signal;  // Zero if it exited.
    double user_seconds;
    double system_seconds;
  };
  Ending wait();

  // Sends SIGTERM, and gives the command a moment to go so that it does not write over the prompt. One that
  // the terminal has interrupted first gets a moment to act on that.
  void terminate();

  // Undoes what a command that did not end by itself left in the terminal's settings. A shell does so
  // only for its own child.
  void restore_terminal() const;

 private:
  Child(pid_t pid, Fd watch, std::optional<termios> terminal)
      : pid_(pid), watch_(std::move(watch)), terminal_(terminal) {}

  pid_t pid_;
  Fd watch_;
  std::optional<termios> terminal_;
};

}  // namespace sonde
