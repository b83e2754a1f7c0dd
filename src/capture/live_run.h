// The life of a live run, which is the same for every command.
//
// A command makes a LiveRun and some sources, and calls run(). A source is whatever must act as the run goes
// by: an engine that gathers events, or the reader that passes them to an output. Each step below is taken by
// all the sources, in the order in which they were given, before the next step begins.
//
//  1. A source is made. It may change how the command will be launched, for instance to preload the agent.
//  2. sonde forks the command, if there is one, and holds it before its exec.
//  3. attach(): the sources do their slow set-up, now that the command has a process id.
//  4. start(): the sources switch on. Then the command is let go. A failure up to here keeps it from running.
//  5. poll(): the sources take what has come in, and say when they want to be polled next. In between, the
//     run sleeps, and serves the descriptors and timers that sources have given it. This goes on until the
//     target ends, a signal such as Ctrl-C arrives, the duration is over, or a source ends the run.
//  6. stop(): the sources switch off.
//
// run() then yields a RunEnding. The command may still be running, because sonde first collects the sources'
// results and writes them. Only then does it terminate the command or wait for it (cli/commands.h).
#pragma once

#include <chrono>
#include <deque>
#include <functional>

#include "base/clock.h"
#include "engine/perf/family_watch.h"
#include "target/child.h"
#include "target/scope.h"

namespace sonde {

using Clock = KernelClock;
using Seconds = std::chrono::duration<double>;

// The sum saturates, so that no duration overflows the clock.
Clock::time_point time_after(Clock::time_point start, Seconds duration);

class LiveSource {
 public:
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  LiveSource() = default;
  LiveSource(const LiveSource&) = delete;
  LiveSource& operator=(const LiveSource&) = delete;
  virtual ~LiveSource() = default;

  // `command` is the process that is held before its exec, or zero if the run launches nothing.
  virtual Result<void> attach(pid_t /*command*/) { return {}; }
  virtual Result<void> start(pid_t /*command*/) { return {}; }
  // The first poll comes at once. A later one may come before the time that was asked for.
  virtual Clock::time_point poll(Clock::time_point /*now*/) { return kNever; }
  virtual void stop() {}

  // The target may leave descendants behind when it ends. A source that follows forks says here whether any
  // are still running. The run then waits for them or notes that it has not, as its scope asks.
  virtual bool has_survivors() const { return false; }
};

// How a run ended, and what has become of its command.
struct RunEnding {
  enum class Cause {
    target_ended,
    interrupted,  // A signal arrived. The command is to be terminated.
    limit,        // The duration or a source's own limit was reached. The command is to be terminated.
    abandoned,    // The output has failed or wants no more. The command goes on, untraced, to its own end.
  };

  Cause cause = Cause::limit;
  // These two begin before the first source starts, so they cover all that the sources have counted.
  int64_t start_unix_ns = 0;
  int64_t elapsed_ns = 0;
  bool left_survivors = false;
  std::optional<Child> command;  // It is empty once the command has been reaped or terminated.
  int status = 0;                // The exit status of a command that has been reaped.

  // Adds a note if descendants outlived the run. `cure` tells the user how to include them.
  void note_survivors(std::vector<std::string>& notes,
                      std::string_view cure = "--descendants waits for them") const;

  // A run that prints a summary calls this first. If the command has ended, this reaps it, with a note if a
  // signal killed it. If the command is to be terminated, this restores the terminal's settings.
  std::optional<Child::Ending> reap_if_ended(std::vector<std::string>& notes);
  // Waits for the command to end by itself, and reaps it likewise. The command is terminated instead if the
  // cause asks for that, or if a signal arrives meanwhile.
  void await_command(StopSignals& signals, std::vector<std::string>& notes);
  // This does nothing to the command of an abandoned run.
  void terminate_command();
};

class LiveRun {
 public:
  // The run lasts as long as the launch's command. If the launch has no path, the run lasts as long as the
  // scope's processes and threads, and if there are none, until it is stopped.
  LiveRun(Launch launch, Scope scope, std::optional<Seconds> duration, StopSignals& signals)
      : launch_(std::move(launch)), scope_(std::move(scope)), duration_(duration), signals_(signals) {}

  // Null sources are passed over.
  Result<RunEnding> run(std::vector<LiveSource*> sources);

  // These two are for use before run(). `Launch::before_exec` is the run's own.
  Launch& launch() { return launch_; }
  // Where no source follows forks, a perf event on the target can tell of survivors, if perf is allowed.
  void ask_perf_about_survivors() { asks_perf_ = true; }

  // A source may call these two at any time. The functions are called only between polls.
  void serve(int descriptor, std::function<void()> when_readable);
  Result<void> repeat(Clock::duration period, std::function<void()> task);

  // These three are for use in poll(). The duration runs from when every source is on and the command has
  // been let go, so that a slow start, such as joining a process, takes nothing from it.
  Clock::time_point start_time() const { return start_; }
  Clock::time_point deadline() const {
    return duration_ ? time_after(start_, *duration_) : LiveSource::kNever;
  }
  void end(RunEnding::Cause cause) { cause_ = cause; }

 private:
  Result<void> launch_or_join();
  Result<void> attach_and_start(pid_t command);
  void wait_until(Clock::time_point time);
  bool has_family() const;
  bool has_survivors() const;

  Launch launch_;
  Scope scope_;
  std::optional<Seconds> duration_;
  StopSignals& signals_;
  bool asks_perf_ = false;
  std::vector<LiveSource*> sources_;
  std::vector<Fd> owned_;
  // The target has ended once these two are empty. The processes are pidfds.
  std::vector<int> processes_;
  std::vector<pid_t> threads_;
  // This is a deque because a service may add another while it runs.
  std::deque<std::pair<int, std::function<void()>>> services_;
  std::optional<perf::FamilyWatch> family_;
  Clock::time_point first_start_;  // When the first source was told to start.
  Clock::time_point start_;
  std::optional<RunEnding::Cause> cause_;
  RunEnding ending_;
};

}  // namespace sonde
