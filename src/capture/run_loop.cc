#include "capture/run_loop.h"

#include <poll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace sonde {

Clock::time_point time_after(Clock::time_point start, Seconds duration) {
  constexpr Seconds kCentury = std::chrono::years{100};
  return start + std::chrono::ceil<Clock::duration>(std::min(duration, kCentury));
}

Result<std::optional<Child>> RunLoop::begin(const Launch& launch, const Scope& scope) {
  has_family_ = scope.inherits && (launch.path.empty() ? !scope.processes.empty() : scope.is_command());
  awaits_survivors_ = has_family_ && scope.takes_descendants;
  if (!launch.path.empty()) {
    Launch watched = launch;
    watched.before_exec = [&](pid_t pid) {
      watch_family(scope, pid);
      return launch.before_exec ? launch.before_exec(pid) : Result<void>{};
    };
    Child command = TRY(Child::start(watched, signals_));
    processes_.push_back(command.descriptor());
    return std::optional{std::move(command)};
  }
  for (const pid_t pid : scope.processes)
    processes_.push_back(owned_.emplace_back(TRY(join_process(pid))).get());
  threads_ = scope.threads;
  watch_family(scope, 0);
  TRY(launch.before_exec(0));
  return std::optional<Child>{};
}

void RunLoop::watch_family(const Scope& scope, pid_t command) {
  if (!has_family_ || !asks_perf_) return;
  const Result<std::vector<pid_t>> threads = command != 0 ? std::vector{command} : threads_to_join(scope);
  Result<perf::FamilyWatch> watch = threads ? perf::FamilyWatch::open(*threads) : threads.error();
  if (watch) family_ = watch.take();
}

void RunLoop::ask_about_survivors(std::function<bool()> has_survivors) {
  survivor_checks_.push_back(std::move(has_survivors));
}

bool RunLoop::has_survivors() const {
  if (!has_family_) return false;
  return (family_ && family_->has_survivors()) ||
         std::ranges::any_of(survivor_checks_, [](const std::function<bool()>& check) { return check(); });
}

void RunLoop::add_notes(std::vector<std::string>& notes, std::string_view cure) const {
  if (left_survivors_)
    notes.push_back(
        fmt::format("the target ended while children of its own were still running, so what they went on to "
                    "do is left out; {}",
                    cure));
}

Result<void> RunLoop::repeat(Clock::duration period, std::function<void()> task) {
  using namespace std::chrono_literals;
  const timespec interval{period / 1s, (period % 1s) / 1ns};
  const itimerspec schedule{interval, interval};
  const int timer = owned_.emplace_back(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)).get();
  if (timer < 0 || ::timerfd_settime(timer, 0, &schedule, nullptr) != 0)
    return os_error(errno, "cannot make a timer");
  serve(timer, [timer, task = std::move(task)] {
    if (uint64_t ticks = 0; ::read(timer, &ticks, sizeof ticks) > 0) task();
  });
  return {};
}

void RunLoop::serve(int descriptor, std::function<void()> when_readable) {
  services_.emplace_back(descriptor, std::move(when_readable));
}

RunLoop::Woken RunLoop::wait(Clock::time_point deadline) {
  using namespace std::chrono_literals;
  const bool can_end = !processes_.empty() || !threads_.empty() || awaits_survivors_;
  for (;;) {
    std::vector<pollfd> watched{{signals_.descriptor(), POLLIN, 0}};
    for (const auto& [descriptor, serve] : services_) watched.push_back({descriptor, POLLIN, 0});
    const size_t services = services_.size();
    for (const int process : processes_) watched.push_back({process, POLLIN, 0});
    // No descriptor tells of the last survivor's end, nor before Linux 6.9 of a thread's.
    const bool must_look = !threads_.empty() || (awaits_survivors_ && processes_.empty());
    const Clock::duration longest = must_look ? Clock::duration{20ms} : Clock::duration{1h};
    const Clock::duration left = std::clamp(deadline - Clock::now(), Clock::duration{}, longest);
    const timespec timeout{left / 1s, (left % 1s) / 1ns};
    ::ppoll(watched.data(), watched.size(), &timeout, nullptr);

    // Ctrl-C reaches the command too. Seeing the signal first gives the same outcome whichever is quicker.
    if (signals_.arrived()) return Woken::stopped;
    for (size_t i = 1 + services; i < watched.size(); ++i) {
      if (watched[i].revents != 0) std::erase(processes_, watched[i].fd);
    }
    std::erase_if(threads_, [](pid_t id) { return ::kill(id, 0) != 0 && errno == ESRCH; });
    if (can_end && processes_.empty() && threads_.empty()) {
      if (!awaits_survivors_) left_survivors_ = has_survivors();
      if (!awaits_survivors_ || !has_survivors()) return Woken::target_ended;
    }
    for (size_t i = 0; i < services; ++i) {
      if (watched[1 + i].revents != 0) services_[i].second();
    }
    if (Clock::now() >= deadline) return Woken::deadline;
  }
}

bool RunLoop::outlast(const Child& command) {
  processes_.push_back(command.descriptor());
  return wait() == Woken::target_ended;
}

std::optional<std::string> remark_on(const Child::Ending& ending) {
  if (ending.signal == 0) return std::nullopt;
  return fmt::format("the command was killed by signal {} ({})", ending.signal, ::strsignal(ending.signal));
}

}  // namespace sonde
