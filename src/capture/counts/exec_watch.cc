#include "capture/counts/exec_watch.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <unistd.h>

#include "engine/perf/dummy_event.h"
#include "kernel/cpus.h"
#include "kernel/rights.h"
#include "model/counts.h"

namespace sonde {
namespace {

double user_seconds_of_children() {
  rusage usage{};
  ::getrusage(RUSAGE_CHILDREN, &usage);
  return static_cast<double>(usage.ru_utime.tv_sec) + static_cast<double>(usage.ru_utime.tv_usec) / 1e6;
}

}  // namespace

ExecWatch::ExecWatch(const Scope& scope, LiveRun& run, std::function<bool(pid_t)> count)
    : scope_(scope), run_(run), count_(std::move(count)) {
  if (!scope_.is_command()) return;
  run.launch().after_privileged_exec = [this](pid_t command) {
    dropped_.set_waiting(command);
    catch_up();
    dropped_.set_waiting(0);
  };
}

void ExecWatch::attach(std::vector<pid_t> threads) {
  constexpr size_t kMostInheritedEvents = 16;
  constexpr size_t kMostEvents = 4096;
  const Result<std::vector<int>> cpus = online_cpus();
  if (!cpus || threads.empty() || threads.size() * cpus->size() > kMostEvents) return;
  const bool inherits = scope_.inherits && cpus->size() <= kMostInheritedEvents;
  if (scope_.is_command() && scope_.inherits && !inherits) {
    perf_event_attr attributes = perf::dummy_event_attributes();
    attributes.inherit = attributes.enable_on_exec = 1;
    attributes.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    if (Result<Fd> event = open_perf_event(attributes, {threads.front()})) time_followed_ = event.take();
    earlier_children_seconds_ = user_seconds_of_children();
  }
  open_records(std::move(threads), *cpus, inherits);
}

void ExecWatch::open_records(std::vector<pid_t> threads, const std::vector<int>& cpus, bool inherits) {
  constexpr size_t kRingPages = 16;
  Result<std::unique_ptr<perf::Sampler>> opened =
      perf::Sampler::open({}, {std::move(threads), cpus, -1, inherits, scope_.is_command(), kRingPages});
  if (!opened) return;
  records_ = opened.take();
  if (!scope_.is_command()) records_->set_enabled(true, perf::Sampler::Which::all);
  run_.serve(records_->descriptor(), [this] {
    records_->clear_wakeups();
    catch_up();
  });
  if (!has_own_capability(CAP_SYS_PTRACE) && !has_capability(CAP_PERFMON)) return;

  // A process that can be joined again should not wait for a ring to fill. sonde polls, because waking it for
  // each record would cost the target an interrupt.
  static_cast<void>(run_.repeat(std::chrono::milliseconds{10}, [this] { catch_up(); }));
}

void ExecWatch::stop() {
  is_stopped_ = true;
  if (records_) records_->set_enabled(false, perf::Sampler::Which::all);
  catch_up();
}

void ExecWatch::add_notes(std::vector<std::string>& notes) const {
  dropped_.add_notes("counted", notes);
  Reading followed;
  if (!time_followed_ || ::read(time_followed_.get(), &followed, sizeof followed) != sizeof followed) return;
  // Even with nothing dropped, the two accounts differ a little, by the time that processes take to end.
  const double used = user_seconds_of_children() - earlier_children_seconds_;
  const double counted = static_cast<double>(followed.running_ns) / 1e9;
  if (used > 1.1 * counted + 0.02)
    notes.push_back(
        fmt::format("at least {:.2f} s of the command's CPU time was not counted: {}; use -a or a cgroup",
                    used - counted, DroppedEvents::kCause));
}

void ExecWatch::catch_up() {
  if (!records_) return;
  const auto now = static_cast<uint64_t>(KernelClock::now_ns());
  records_->drain(now, [this](Bytes bytes) {
    Cursor in{bytes, "a record"};
    const std::optional<DroppedEvents::Drop> drop = dropped_.take(next_record(in));
    if (!drop) return;
    time_followed_.reset();  // The kernel has dropped this event too.
    dropped_.rejoin(*drop, scope_.inherits, [this](pid_t thread) {
      return !is_stopped_ && records_->add_thread({}, thread) && count_(thread);
    });
  });
}

}  // namespace sonde
