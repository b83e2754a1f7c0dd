#include "capture/live_run.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

namespace sonde {
namespace {

using namespace std::chrono_literals;

bool ends_before_signal(const Child& command, StopSignals& signals) {
  for (;;) {
    std::array<pollfd, 2> watched{{{signals.descriptor(), POLLIN, 0}, {command.descriptor(), POLLIN, 0}}};
    ::poll(watched.data(), watched.size(), -1);
    if (signals.arrived()) return false;
    if (watched[1].revents != 0) return true;
  }
}

}  // namespace

Clock::time_point time_after(Clock::time_point start, Seconds duration) {
  constexpr Seconds kCentury = std::chrono::years{100};
  return start + std::chrono::ceil<Clock::duration>(std::min(duration, kCentury));
}

Result<RunEnding> LiveRun::run(std::vector<LiveSource*> sources) {
  sources_ = std::move(sources);
  std::erase(sources_, nullptr);
  TRY(launch_or_join());
  start_ = Clock::now();
  while (!cause_) {
    Clock::time_point next = deadline();
    for (LiveSource* source : sources_) next = std::min(next, source->poll(Clock::now()));
    if (!cause_) wait_until(next);
    if (!cause_ && Clock::now() >= deadline()) cause_ = RunEnding::Cause::limit;
  }
  ending_.cause = *cause_;
  ending_.elapsed_ns = (Clock::now() - first_start_).count();
  for (LiveSource* source : sources_) source->stop();
  return std::move(ending_);
}

Result<void> LiveRun::launch_or_join() {
  if (!launch_.path.empty()) {
    launch_.before_exec = [this](pid_t command) { return attach_and_start(command); };
    ending_.command = TRY(Child::start(launch_, signals_));
    processes_.push_back(ending_.command->descriptor());
    return {};
  }
  for (const pid_t pid : scope_.processes)
    processes_.push_back(owned_.emplace_back(TRY(join_process(pid))).get());
  threads_ = scope_.threads;
  return attach_and_start(0);
}

Result<void> LiveRun::attach_and_start(pid_t command) {
  if (asks_perf_ && has_family()) {
    const Result<std::vector<pid_t>> threads = command != 0 ? std::vector{command} : threads_to_join(scope_);
    Result<perf::FamilyWatch> watch = threads ? perf::FamilyWatch::open(*threads) : threads.error();
    if (watch) family_ = watch.take();
  }
  for (LiveSource* source : sources_) TRY(source->attach(command));
  ending_.start_unix_ns = nanoseconds_of(std::chrono::system_clock::now());
  first_start_ = Clock::now();
  for (LiveSource* source : sources_) TRY(source->start(command));
  return {};
}

// Survivors matter only if the processes that end the run are in its scope, and their children are too.
bool LiveRun::has_family() const {
  return scope_.inherits && (launch_.path.empty() ? !scope_.processes.empty() : scope_.is_command());
}

bool LiveRun::has_survivors() const {
  if (!has_family()) return false;
  return (family_ && family_->has_survivors()) || std::ranges::any_of(sources_, &LiveSource::has_survivors);
}

void LiveRun::serve(int descriptor, std::function<void()> when_readable) {
  services_.emplace_back(descriptor, std::move(when_readable));
}

Result<void> LiveRun::repeat(Clock::duration period, std::function<void()> task) {
  const int timer = owned_.emplace_back(TRY(periodic_timer(period))).get();
  serve(timer, [timer, task = std::move(task)] {
    if (uint64_t ticks = 0; ::read(timer, &ticks, sizeof ticks) > 0) task();
  });
  return {};
}

// This returns early, with the cause set, if a signal arrives or the target ends.
void LiveRun::wait_until(Clock::time_point time) {
  const bool awaits_survivors = has_family() && scope_.takes_descendants;
  const bool can_end = !processes_.empty() || !threads_.empty() || awaits_survivors;
  do {
    std::vector<pollfd> watched{{signals_.descriptor(), POLLIN, 0}};
    for (const auto& [descriptor, serve] : services_) watched.push_back({descriptor, POLLIN, 0});
    const size_t services = services_.size();
    for (const int process : processes_) watched.push_back({process, POLLIN, 0});
    // No descriptor tells of the last survivor's end, nor before Linux 6.9 of a thread's.
    const bool must_look = !threads_.empty() || (awaits_survivors && processes_.empty());
    const Clock::duration longest = must_look ? Clock::duration{20ms} : Clock::duration{1h};
    const timespec timeout = timespec_of(std::clamp(time - Clock::now(), Clock::duration{}, longest));
    ::ppoll(watched.data(), watched.size(), &timeout, nullptr);

    // Ctrl-C reaches the command too. Seeing the signal first gives the same outcome whichever is quicker.
    if (signals_.arrived()) return end(RunEnding::Cause::interrupted);
    for (size_t i = 1 + services; i < watched.size(); ++i) {
      if (watched[i].revents != 0) std::erase(processes_, watched[i].fd);
    }
    std::erase_if(threads_, [](pid_t id) { return ::kill(id, 0) != 0 && errno == ESRCH; });
    if (can_end && processes_.empty() && threads_.empty()) {
      if (!awaits_survivors) ending_.left_survivors = has_survivors();
      if (!awaits_survivors || !has_survivors()) return end(RunEnding::Cause::target_ended);
    }
    for (size_t i = 0; i < services; ++i) {
      if (watched[1 + i].revents != 0) services_[i].second();
    }
  } while (Clock::now() < time);
}

void RunEnding::note_survivors(std::vector<std::string>& notes, std::string_view cure) const {
  if (left_survivors)
    notes.push_back(
        fmt::format("the target ended while children of its own were still running, so what they went on to "
                    "do is left out; {}",
                    cure));
}

std::optional<Child::Ending> RunEnding::reap_if_ended(std::vector<std::string>& notes) {
  if (!command || cause == Cause::abandoned) return std::nullopt;
  if (cause != Cause::target_ended) {
    command->restore_terminal();
    return std::nullopt;
  }
  const Child::Ending ending = command->wait();
  command.reset();
  status = ending.status;
  if (ending.signal != 0)
    notes.push_back(
        fmt::format("the command was killed by signal {} ({})", ending.signal, ::strsignal(ending.signal)));
  return ending;
}

void RunEnding::await_command(StopSignals& signals, std::vector<std::string>& notes) {
  if (command && (cause == Cause::target_ended || cause == Cause::abandoned))
    cause = ends_before_signal(*command, signals) ? Cause::target_ended : Cause::interrupted;
  if (cause == Cause::target_ended) {
    reap_if_ended(notes);
  } else {
    terminate_command();
  }
}

void RunEnding::terminate_command() {
  if (!command || cause == Cause::abandoned) return;
  command->terminate();
  command.reset();
}

}  // namespace sonde
