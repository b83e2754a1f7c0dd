// Launching a command, and waiting for it or for the user to end the run.
//
// Probes must be attached to a process before it runs the command, but cannot be attached until the process
// exists. So the child is forked, and blocks on a socket while sonde attaches. The socket closes on exec, so
// sonde then reads either the end of the stream or an errno. The kernel drops perf events at an exec that
// gains privilege, so such a command can be held a second time, by ptrace, at its first instruction.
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

// Returns the file that a shell would run for this word. An error, like Child's, has a shell's exit status.
Result<std::string> find_command(const std::string& word);

// While it lives, this turns Ctrl-C, SIGTERM and SIGHUP into events, and discards the signals that are meant
// for the command but reach sonde through their shared process group. It also makes a closed pipe or a file
// size limit an error to report and not a fatal signal, and raises the limit on open files.
class StopSignals {
 public:
  static Result<StopSignals> install();
  StopSignals(StopSignals&&) = default;
  ~StopSignals();

  // The descriptor is readable once a signal has arrived.
  int descriptor() const { return signals_.get(); }
  bool arrived();

  // A new child calls this to restore the signal settings and the file limit that sonde was started with.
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
  std::vector<std::string> extra_environment;  // Added after sonde's own environment.
  int inherited_file = -1;                     // One close-on-exec descriptor to leave open.
  bool keep_output = false;                    // sonde has something of its own for standard output.
  bool will_repeat = false;                    // A later command needs the streams too.
  // Lets sonde's children ptrace the command, where Yama allows only ancestors.
  bool lets_sonde_trace = false;
  std::optional<Identity> identity;
  // Called in the new process, just before it runs the command. Returns zero or an errno.
  std::function<int()> last_step;
  // Called in sonde while the new process is held. If it fails, the command is not run.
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
  // The descriptor is readable once the command has ended.
  int descriptor() const { return watch_.get(); }

  struct Ending {
    int status;  // As a shell gives it: 128 plus the signal for one that was killed.
    int signal;  // Zero if it exited.
    double user_seconds;
    double system_seconds;
  };
  Ending wait();

  // Sends SIGTERM, and gives the command a moment to exit so that it does not write over the prompt. If the
  // terminal has sent it Ctrl-C, it first gets a moment to act on that.
  void terminate();

  // Restores the terminal's settings, which a command that was killed may have left changed. A shell does
  // this only for its own child.
  void restore_terminal() const;

 private:
  Child(pid_t pid, Fd watch, std::optional<termios> terminal)
      : pid_(pid), watch_(std::move(watch)), terminal_(terminal) {}

  pid_t pid_;
  Fd watch_;
  std::optional<termios> terminal_;
};

}  // namespace sonde
