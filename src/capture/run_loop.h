// The wait of a live run: for its target to end, for Ctrl-C or for a deadline, serving engines meanwhile.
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

// Saturates, so that no duration overflows the clock.
Clock::time_point time_after(Clock::time_point start, Seconds duration);

class RunLoop {
 public:
  explicit RunLoop(StopSignals& signals) : signals_(signals) {}

  // Starts the command, if the launch has one, and follows it; or else follows the scope's tasks, if it has
  // any. Either way `before_exec` is called.
  Result<std::optional<Child>> begin(const Launch& launch, const Scope& scope);

  void serve(int descriptor, std::function<void()> when_readable);
  Result<void> repeat(Clock::duration period, std::function<void()> task);

  // The target may leave descendants behind when it ends. An engine that follows forks says through this
  // whether any are still running, and then they are waited for or told of.
  void ask_about_survivors(std::function<bool()> has_survivors);
  // Before begin(), for an engine that cannot tell. It gives the target a perf event, where that is allowed.
  void ask_perf_about_survivors() { asks_perf_ = true; }
  // After the run: what its end has left out.
  void add_notes(std::vector<std::string>& notes,
                 std::string_view cure = "--descendants waits for them") const;

  enum class Woken { target_ended, stopped, deadline };
  Woken wait(Clock::time_point deadline = Clock::time_point::max());
  // In a loop that has not begun: waits for the command to end, and is false if the user stops it first.
  bool outlast(const Child& command);

 private:
  void watch_family(const Scope& scope, pid_t command);
  bool has_survivors() const;

  StopSignals& signals_;
  std::vector<Fd> owned_;
  std::vector<int> processes_;
  std::vector<pid_t> threads_;
  std::deque<std::pair<int, std::function<void()>>> services_;  // One may add another.
  std::vector<std::function<bool()>> survivor_checks_;
  std::optional<perf::FamilyWatch> family_;
  bool asks_perf_ = false;
  bool has_family_ = false;  // Whether the tasks that end the run are in its scope, and their children too.
  bool awaits_survivors_ = false;
  bool left_survivors_ = false;
};

// "the command was killed by signal 9 (Killed)", or nothing if it exited.
std::optional<std::string> remark_on(const Child::Ending& ending);

}  // namespace sonde
